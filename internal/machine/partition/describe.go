package partition

import (
	"cmp"
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// Stats returns the replica's figures.
func (p *Partition) Stats() Stats {
	v, segments := p.show(), p.log.Segments()
	p.mu.Lock()
	defer p.mu.Unlock()
	ids := p.ids.Stats() // Under mu, or a key could be missed as its IDs pass from a claim to the store.
	st := p.counted
	st.Ends, st.OverQuota, st.BytesOut, st.IDs = v.Ends, v.Quota.Over, p.bytesOut.Load(), ids
	st.EverWithoutID = max(p.state.WithoutID, st.RecordsWithoutID)
	st.Segments, st.Bytes = len(segments), p.log.Size()
	st.Producers, st.OpenTxns, st.LockedIDs = p.producers.len(), len(p.txns), len(p.locks)
	st.ConfigVersion, st.Claims = v.configVersion(), p.claims.Stats()
	st.LockedIDs += st.Claims.IDs
	st.IDs.OldestKey = idstore.Earlier(st.IDs.OldestKey, st.Claims.OldestKey)
	for _, txn := range p.writing {
		if len(txn.Locks) > 0 {
			st.IDs.OldestKey = idstore.Earlier(st.IDs.OldestKey, txn.Locks[0].Key)
		}
	}
	return st
}

// Describe answers the Describe message from this replica.
func (p *Partition) Describe(ctx context.Context, req *DescribeRequest) (*Description, error) {
	v := p.show()
	d := &Description{Stats: p.Stats(), FirstTime: p.firstTime(v.Ends.Start), OldestTxn: p.oldestTxn()}
	if v.Newest != beforeAll {
		d.LastTime = v.Newest.Std()
	}
	if v.Writer.Token != 0 && (!v.leading || v.Writer.fences(p.env.Self.Now())) && p.orphan.Load() == 0 {
		d.Writer = cmp.Or(v.Writer.Owner, "unnamed")
	}
	if damage := p.log.Damage(); len(damage) > 0 {
		d.Damage = damage[0].Error()
	}
	if req.Segments {
		for _, s := range p.log.Segments() {
			d.Segments = append(d.Segments, SegmentInfo{Base: s.Base, End: s.End, Bytes: s.Bytes, MaxTime: time.UnixMilli(s.MaxTimestamp).UTC()})
		}
	}
	if req.Producers {
		d.Producers = p.Producers()
	}
	if req.Cursors && v.Config != nil && v.Config.waitsForCursors() {
		h, err := p.measureHeld(ctx, &v)
		if err != nil {
			return nil, err
		}
		if len(h.cursors) > 0 {
			d.Slowest, d.HeldBytes = &h.cursors[0], h.bytes
		}
	}
	return d, nil
}

func (p *Partition) oldestTxn() *ProducerInfo {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.writing) == 0 {
		return nil
	}
	return new(p.producerInfo(p.writing[0].ProducerID))
}
