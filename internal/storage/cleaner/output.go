package cleaner

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// A segment of this size is not copied just to take in one that is far smaller.
const smallSegmentBytes = 1 << 20

// output gathers what stays of adjacent segments into one. It writes nothing for as long
// as that would only copy its first segment.
type output struct {
	*pass
	first   *segment.Info // nil while there is none
	w       *segment.Rewrite
	input   int64 // bytes
	removed int64 // records
}

// add sifts s into the output, or into a new one if they are not to be merged.
func (o *output) add(ctx context.Context, s segment.Info) error {
	if o.first != nil && !o.takes(s) {
		if err := o.commit(ctx); err != nil {
			return err
		}
	}
	if o.first == nil {
		o.first = &s
	} else {
		if err := o.begin(ctx, o.first.End); err != nil {
			return err
		}
		o.w.Extend(s)
	}
	o.input += s.Bytes
	return o.scan(ctx, s.Base, s.End, func(b batch.Batch, aborted *txnindex.Entry) error {
		kept, err := o.sift(b, aborted != nil)
		if err != nil {
			return err
		}
		removed := b.Count()
		if kept != nil {
			removed -= kept.Count()
		}
		if removed > 0 {
			if err := o.begin(ctx, b.BaseOffset()); err != nil {
				return err
			}
		}
		if !b.Control() {
			o.removed += int64(removed)
		}
		if kept == nil || o.w == nil {
			return nil
		}
		return o.write(ctx, kept, aborted)
	})
}

// takes reports whether s is to be merged with the segments before it.
func (o *output) takes(s segment.Info) bool {
	size := o.first.Bytes
	if o.w != nil {
		size = o.w.Size()
	}
	switch {
	case s.End > o.end: // Its unclean records would look as old as the first segment's.
		return false
	case size+s.Bytes > o.Settings.SegmentBytes:
		return false
	case o.w == nil && size >= smallSegmentBytes && s.Bytes < size/4:
		return false
	case o.Settings.Delete && o.Settings.RetentionMs >= 0:
		// A segment is deleted by its newest record, so merging keeps the older ones longer.
		span := time.Duration(s.LastAppend - o.first.FirstAppend)
		return span <= max(settings.Millis(o.Settings.SegmentMs), settings.Millis(o.Settings.RetentionMs)/8)
	}
	return true
}

// begin starts writing, unless it has, with the first segment's batches below offset.
func (o *output) begin(ctx context.Context, offset int64) (err error) {
	if o.w != nil {
		return nil
	}
	if o.w, err = o.Log.Rewrite([]segment.Info{*o.first}); err != nil {
		return err
	}
	return o.scan(ctx, o.first.Base, offset, func(b batch.Batch, aborted *txnindex.Entry) error {
		return o.write(ctx, b, aborted)
	})
}

func (o *output) write(ctx context.Context, b batch.Batch, aborted *txnindex.Entry) error {
	if err := o.w.Append(b); err != nil {
		return err
	}
	if aborted != nil && b.Control() {
		if err := o.w.AppendAbort(*aborted); err != nil {
			return err
		}
	}
	c := o.cleaner
	if size := o.w.Size(); c.opts.Room != nil && size/chunkBytes != (size-int64(len(b)))/chunkBytes {
		if err := c.opts.Room(); err != nil {
			return err
		}
	}
	return c.spend(ctx, &c.bytesWritten, len(b))
}

// commit swaps the output in, if it differs from its input, and leaves o ready for another.
func (o *output) commit(ctx context.Context) error {
	defer o.discard()
	if o.w == nil {
		return nil
	}
	// Only Dropped may be recorded early. Were Expired, a crash would cancel the pass that is due.
	stored, err := loadProgress(o.Log)
	if err == nil && stored.Dropped < o.progress.Dropped {
		stored.Dropped = o.progress.Dropped
		err = stored.store(o.Log)
	}
	if err != nil {
		return err
	}
	saved, err := o.w.Commit()
	if err != nil {
		return err
	}
	o.BytesFreed += saved
	o.RecordsRemoved += o.removed
	if o.replaced += o.input; o.replaced < o.cleaner.opts.CheckpointBytes {
		return nil
	}
	o.replaced = 0
	return o.checkpoint(ctx)
}

func (o *output) discard() {
	if o.w != nil {
		o.w.Discard()
	}
	*o = output{pass: o.pass}
}
