package partition

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// positionsTimeout is the longest that retention waits for the coordinators to say
	// where the cursors are. After that it deletes nothing.
	positionsTimeout = 5 * time.Second
	// quotaCheckTimeout is the same for an append, which then goes on by the last verdict.
	quotaCheckTimeout = 2 * time.Second
)

// quotaState says whether appends are refused for the backlog quota.
type quotaState struct {
	Over   bool   `cbor:"1,keyasint,omitempty"`
	Cursor string `cbor:"2,keyasint,omitempty"` // the slowest
	Basis  uint64 `cbor:"3,keyasint,omitempty"`
	// IsQueue says that Cursor names a queue.
	IsQueue bool `cbor:"4,keyasint,omitempty"`
}

func (c *Config) waitsForCursors() bool {
	return !c.mirrored() && c.Settings.Delete && c.Settings.RetentionCursors != settings.CursorsIgnore
}

func (c *Config) hasQuota() bool { return c.Settings.BacklogQuotaBytes >= 0 && c.waitsForCursors() }

func (p *Partition) applyQuota(_ *shard.Entry, q *quotaState) (any, error) {
	if q.Basis != p.state.Basis {
		return errVoidPlan, nil
	}
	p.state.Quota = *q
	return none, nil
}

func (p *Partition) checkQuota() error {
	if q := p.state.Quota; q.Over {
		return fault.New(fault.BacklogQuota, "%s takes no writes while %s %q holds back backlog.quota.bytes (%d) or more; "+
			"let it catch up, move it on or delete it, or raise the quota", p, kindOfHolder(q.IsQueue), q.Cursor, p.state.Config.Settings.BacklogQuotaBytes)
	}
	return nil
}

// measureHeld asks the coordinators where the cursors are.
func (p *Partition) measureHeld(ctx context.Context, v *view) (*held, error) {
	h := &held{from: v.Ends.Start}
	if p.opts.Positions != nil {
		limited, cancel := context.WithTimeout(ctx, positionsTimeout)
		defer cancel()
		positions, err := p.opts.Positions(limited, p.env.Spec)
		if err != nil {
			return nil, fmt.Errorf("find the cursors of %s: %w", p, err)
		}
		h.cursors = slices.Clone(positions)
		p.placeQueues(h.cursors, v.Ends.Start)
	}
	if names := v.Config.Settings.CursorNames; len(names) > 0 {
		h.cursors = slices.DeleteFunc(h.cursors, func(c Position) bool { return !slices.Contains(names, c.Name) })
		for _, name := range names {
			if !slices.ContainsFunc(h.cursors, func(c Position) bool { return c.Name == name }) {
				h.cursors = append(h.cursors, Position{Name: name, Offset: v.Ends.Start})
			}
		}
	}
	if len(h.cursors) == 0 {
		return h, nil
	}
	slices.SortFunc(h.cursors, func(a, b Position) int { return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Name, b.Name)) })
	next, err := p.nextData(ctx, v, []int64{max(h.cursors[0].Offset, v.Ends.Start)})
	if err != nil {
		return nil, err
	}
	h.from = min(next[0], v.Ends.Stable)
	h.bytes, err = p.log.BytesFrom(h.from)
	return h, err
}

// spendQuota measures the backlog before an append that may find it at the quota. So the
// quota is passed by no more than the appends in flight, and writes resume with the first
// append after a cursor has moved on.
func (p *Partition) spendQuota(ctx context.Context, c *Config, bytes int) {
	defer p.quotaRoom.Add(-int64(bytes))
	if p.quotaRoom.Load() > 0 || !p.show().leading {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, quotaCheckTimeout)
	defer cancel()
	_, err := p.retain(ctx, false)
	if err == nil {
		err = p.freeDisk(ctx)
	}
	if err != nil {
		p.env.Log.Warn("the backlog could not be measured", "partition", p.String(), "error", err)
		p.quotaRoom.Store(c.Settings.BacklogQuotaBytes / 16)
	}
}

// planEviction moves a trim on until the backlog is under the quota, if the policy is to
// evict. It returns the cursors that lose records.
func (p *Partition) planEviction(v *view, h *held, cmd *trimCommand) ([]Position, error) {
	s := &v.Config.Settings
	if !v.Config.hasQuota() || !s.BacklogEvict || h.bytes <= s.BacklogQuotaBytes {
		return nil, nil
	}
	// Making a tenth of room keeps each later append from needing a trim of its own.
	target := s.BacklogQuotaBytes - s.BacklogQuotaBytes/10
	low, high := h.from, v.Ends.Stable
	for low < high {
		middle := low + (high-low)/2
		bytes, err := p.log.BytesFrom(middle)
		if err != nil {
			return nil, err
		}
		if bytes > target {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if low == h.from {
		return nil, nil // An open transaction is in the way.
	}
	left, err := p.log.BytesFrom(low)
	cmd.Start, cmd.EvictedBytes, h.bytes = low, max(0, h.bytes-left), left
	return slices.DeleteFunc(slices.Clone(h.cursors), func(c Position) bool { return c.Offset >= low }), err
}

// enforceQuota starts or ends the refusal of appends.
func (p *Partition) enforceQuota(ctx context.Context, v *view, h *held) error {
	if !v.Config.hasQuota() {
		return nil
	}
	s := &v.Config.Settings
	verdict := quotaState{Basis: v.Basis}
	if !s.BacklogEvict && h.bytes > 0 && h.bytes >= s.BacklogQuotaBytes {
		verdict.Over, verdict.Cursor, verdict.IsQueue = true, h.cursors[0].Name, h.cursors[0].Queue != 0
	}
	if verdict.Over != v.Quota.Over || verdict.Cursor != v.Quota.Cursor {
		if _, err := quotaEntry.Call(ctx, p.env.Router, p.env.Spec.ID, &verdict); err != nil {
			return err
		}
	}
	p.quotaRoom.Store(s.BacklogQuotaBytes - h.bytes)
	return nil
}
