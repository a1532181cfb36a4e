package engine

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

const (
	// stagersMax shards write and sync their staged bytes at once.
	stagersMax = 32
	// followBatches is for how many batches after a large write a shard is told of its small
	// entries too. It can only foresee where an entry goes if it knows all those before it.
	followBatches = 32
)

// staging has shards write their large entries to their own files before the journal takes a
// batch, which then holds references in their place. See shard.Stager.
type staging struct {
	k     *Checkpointer
	slots chan struct{}

	following atomic.Bool   // some shard is followed
	end       atomic.Uint64 // of the last batch that has begun
	blocked   atomic.Bool   // the journal's writer waits for room

	// Each batch's goroutine has the rest in turn, and then closes its channel.
	turn     chan struct{} // the last batch's; guarded by the driver's lock
	followed map[uint64]*followed
	batches  uint64
}

// followed is a shard that has had a large write.
type followed struct {
	until uint64        // a count of batches
	done  chan struct{} // closed once its last call to Stage has returned
}

// stagingJob is one shard's part of a batch.
type stagingJob struct {
	shard.Staging
	offsets []journal.Pos // of the entries' records in the batch
}

func newStaging(k *Checkpointer) *staging {
	s := &staging{k: k, slots: make(chan struct{}, stagersMax), turn: make(chan struct{}), followed: map[uint64]*followed{}}
	close(s.turn)
	return s
}

// Stages reports whether large entries are staged under the rules in force. That needs a data
// directory which older releases refuse, and syncs, since a reference must not outlive its bytes.
func (c *Config) Stages(rules uint16) bool {
	return rules >= shard.Rules2 && !c.SyncNever && c.StageBytesMin > 0
}

// begin starts to stage a batch that takes no more records. It returns a channel that is closed when the
// batch may be written, or nil if it may be now. The caller holds the driver's lock.
func (s *staging) begin(b *journal.Batch, start journal.Pos) chan struct{} {
	if b.Len() < s.k.cfg.StageBytesMin && !s.following.Load() {
		return nil
	}
	previous, turn, done := s.turn, make(chan struct{}), make(chan struct{})
	s.turn = turn
	s.end.Store(uint64(start) + uint64(b.Len()))
	go func() {
		defer close(done)
		<-previous
		var running sync.WaitGroup
		jobs := s.gather(b, start)
		for id, job := range jobs {
			f := s.followed[id]
			before, after := f.done, make(chan struct{})
			f.done = after
			running.Go(func() {
				defer close(after)
				if before != nil {
					<-before
				}
				s.run(shard.ID(id), job)
			})
		}
		close(turn)
		running.Wait()
		b.SetStaged(stagedRecords(jobs))
	}()
	return done
}

// gather returns the entries of the shards that have much in the batch, or have had lately.
func (s *staging) gather(b *journal.Batch, start journal.Pos) map[uint64]*stagingJob {
	s.batches++
	if bytesMin := s.k.cfg.StageBytesMin; b.Len() >= bytesMin {
		sizes := map[uint64]int{}
		b.Each(func(_ journal.Pos, r journal.Record) { sizes[r.Shard] += len(r.Data) })
		for id, size := range sizes {
			if size >= bytesMin {
				s.followed[id] = cmp.Or(s.followed[id], new(followed))
				s.followed[id].until = s.batches + followBatches
			}
		}
	}
	for id, f := range s.followed {
		if f.until < s.batches && f.idle() {
			delete(s.followed, id)
		}
	}
	if s.following.Store(len(s.followed) > 0); len(s.followed) == 0 {
		return nil
	}
	jobs := map[uint64]*stagingJob{}
	b.Each(func(offset journal.Pos, r journal.Record) {
		if s.followed[r.Shard] == nil || r.Kind == journal.KindRaftState {
			return
		}
		job := jobs[r.Shard]
		if job == nil {
			job = new(stagingJob)
			jobs[r.Shard] = job
		}
		e := shard.Entry{Index: r.Index, Term: r.Term}
		if r.Kind != journal.KindRaftConfig {
			_ = DecodeEntry(&e, r.Term, r.Index, r.Data) // A new leader's first entry holds no command.
		}
		job.Entries, job.offsets = append(job.Entries, shard.StagedEntry{Entry: e}), append(job.offsets, offset)
		job.Position = uint64(start + offset + r.Span())
	})
	return jobs
}

func (f *followed) idle() bool {
	select {
	case <-f.done:
		return true
	default:
		return f.done == nil
	}
}

func (s *staging) run(id shard.ID, job *stagingJob) {
	extents, err := s.k.lookup([]shard.ID{id})
	if err != nil {
		return
	}
	stager, replica := extents[0].stager()
	if stager == nil {
		return
	}
	if status := replica.Status(); status.Err == nil {
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
		job.Applied, job.BytesMin = status.Applied, s.k.cfg.StageBytesMin
		stager.Stage(&job.Staging)
	}
}

func stagedRecords(jobs map[uint64]*stagingJob) (staged []journal.Staged) {
	for _, job := range jobs {
		for i, e := range job.Entries {
			if e.Omitted > 0 {
				staged = append(staged, journal.Staged{Offset: job.offsets[i], Omitted: e.Omitted, Reference: e.Reference})
			}
		}
	}
	slices.SortFunc(staged, func(a, b journal.Staged) int { return cmp.Compare(a.Offset, b.Offset) })
	return staged
}

// await returns once a checkpoint would cover all that has been staged so far, so that it can
// delete the files that this is in. It gives up if the journal has failed or has no room.
func (s *staging) await() {
	for end := journal.Pos(s.end.Load()); s.k.host.Touched() < end && !s.blocked.Load() && s.k.journal.Err() == nil; {
		time.Sleep(time.Millisecond)
	}
}
