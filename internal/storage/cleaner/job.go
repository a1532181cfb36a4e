package cleaner

import (
	"context"
	"errors"

	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// job is the passes that bring one target up to date.
type job struct {
	Target
	Result
	cleaner    *Cleaner
	lane       *lane
	checkpoint Checkpointer
	progress   progress
	replaced   int64 // bytes of segments swapped out since the last checkpoint
}

func (j *job) run(ctx context.Context, force bool) error {
	now := j.cleaner.opts.Now
	p, err := makePlan(j.Target, now())
	if err != nil {
		return err
	}
	trim := force && j.startsInsideSegment()
	if p.roll || force && j.Settings.Compact || trim && len(j.Log.Segments()) == 1 {
		if err := j.Log.Roll(); err != nil {
			return err
		}
		if p, err = makePlan(j.Target, now()); err != nil {
			return err
		}
	}
	j.progress, j.Clean = p.progress, p.Clean
	if !j.Settings.Compact {
		if trim {
			return (&pass{job: j, end: j.Start}).rewrite(ctx)
		}
		return nil
	}
	for again := p.Due || force; again; again = j.Clean < p.limit {
		if err := j.pass(ctx, p.limit); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) startsInsideSegment() bool {
	segments := j.Log.Segments()
	return len(segments) > 0 && segments[0].Base < j.Start
}

// pass compacts against the records from Clean on, as far towards limit as memory goes.
func (j *job) pass(ctx context.Context, limit int64) error {
	end, err := j.mapKeys(ctx, limit)
	if err != nil {
		return err
	}
	p := &pass{job: j, end: end, keys: &j.lane.keys, unmarked: map[int64]bool{}}
	if err := p.rewrite(ctx); err != nil {
		return err
	}
	if p.sawTombstone || p.sawMarker {
		j.progress.recordPass(passEnd{End: end, At: j.cleaner.opts.Now().UnixNano(), Tombstones: p.sawTombstone})
	}
	j.progress.Clean, j.Clean = end, end
	j.cleaner.passes.Add(1)
	return j.progress.store(j.Log)
}

var errFull = errors.New("the key map is full")

// mapKeys fills the key map from Clean on, and returns the offset that it reached.
func (j *job) mapKeys(ctx context.Context, limit int64) (end int64, err error) {
	keys := &j.lane.keys
	keys.reset(recordsIn(j.Log, j.Clean, limit), j.lane.memoryBytes.Load())

	var it batch.Iter
	defer it.Close()
	err = j.scan(ctx, j.Clean, limit, func(b batch.Batch, aborted *txnindex.Entry) error {
		if b.Control() || aborted != nil {
			return nil
		}
		for it.Reset(b); it.Next() && it.Offset < limit; {
			if it.Key != nil && it.Offset >= j.Clean && !keys.put(it.Key, it.Offset) {
				return errFull
			}
		}
		return it.Err()
	})
	if errors.Is(err, errFull) {
		return it.Offset, nil
	}
	return limit, err
}

// scan visits the batches that overlap [from, to), each with the aborted transaction
// that it is part of, if any.
func (j *job) scan(ctx context.Context, from, to int64, visit func(batch.Batch, *txnindex.Entry) error) error {
	c, buf := j.cleaner, j.lane.chunk
	j.lane.chunk = nil
	defer func() { j.lane.chunk = buf }()
	var filter txnindex.Filter
	var entry txnindex.Entry
	for from < to {
		chunk, err := j.Log.ReadBytes(buf, segment.Range{From: from, To: to, MaxBytes: chunkBytes, AtLeastOne: true, Aborted: true})
		if err == nil {
			err = c.spend(ctx, &c.bytesRead, len(chunk.Data))
		}
		if err != nil {
			return err
		}
		if j.overtaken() {
			return errOvertaken
		}
		from, buf = chunk.Next, chunk.Buffer
		filter.Reset(chunk.Aborted)
		for b := range batch.All(chunk.Data) {
			aborted, ok := &entry, false
			if entry, ok = filter.Find(b); !ok {
				aborted = nil
			}
			if err := visit(b, aborted); err != nil {
				return err
			}
		}
	}
	return nil
}
