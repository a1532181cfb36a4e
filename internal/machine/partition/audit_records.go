package partition

import (
	"context"
	"errors"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/claim"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// What an audit reads of a partition's records.

const (
	// A page ends with the batch that takes it to pageIDsMax IDs, or to pageBytesMax of the log.
	pageIDsMax   = 1 << 16
	pageBytesMax = 64 << 20
	// neighbourOffsets is how far before a loss its neighbours are taken from. The IDs of the
	// nearest records may have been committed after the lost ones'.
	neighbourOffsets = 1 << 16
	// commitLagMax is how long past its window a segment is still read, since a transaction's IDs
	// count from its commit.
	commitLagMax = time.Hour
)

// The parts of an ID's note.
const (
	noteHome   = claim.HomesMax - 1 // the number of its home
	noteRecent = 1 << 6             // its record is surely within the window
	noteOpen   = 1 << 7             // its record is in an open transaction
)

// idsRequest asks for IDs as they are under Config, which may be newer than the partition's own.
type idsRequest struct {
	Config *Config `cbor:"1,keyasint"`
	From   int64   `cbor:"2,keyasint,omitempty"`
}

// idsPage is the IDs of some records that were not aborted.
type idsPage struct {
	IDs   IDList `cbor:"1,keyasint,omitzero"`
	Notes []byte `cbor:"2,keyasint,omitempty"` // one for each ID
	Next  int64  `cbor:"3,keyasint,omitempty"` // where to read on, or -1 at the end
}

func (p *Partition) recordIDs(ctx context.Context, req *idsRequest) (*idsPage, error) {
	return p.readIDs(ctx, req.Config, req.From, p.Ends().High, func(batch.Batch, byte) bool { return true })
}

// neighbours returns IDs that were committed no later than those of the records that the partition
// has lost. An ID from outside the window does not count, since it may have been used again.
func (p *Partition) neighbours(ctx context.Context, req *idsRequest) (*idsPage, error) {
	standing, _ := p.standing(ctx, none)
	loss := p.Ends().High
	if len(standing.Lost) > 0 {
		loss = min(loss, standing.Lost[0].From)
	}
	from := max(0, loss-neighbourOffsets)
	lastMarker := map[int64]int64{}
	err := p.eachLiveBatch(ctx, req.Config, from, loss, func(b batch.Batch, _ bool) (bool, error) {
		if b.Control() {
			lastMarker[b.ProducerID()] = b.BaseOffset()
		}
		return true, nil
	})
	if err != nil {
		return nil, err
	}
	return p.readIDs(ctx, req.Config, from, loss, func(b batch.Batch, note byte) bool {
		return note == noteRecent && (!b.Transactional() || b.BaseOffset() < lastMarker[b.ProducerID()])
	})
}

// readIDs returns a page of the IDs of the wanted batches in [from, to).
func (p *Partition) readIDs(ctx context.Context, c *Config, from, to int64, wanted func(b batch.Batch, note byte) bool) (*idsPage, error) {
	// These are noted before the log is read, so a transaction that ends meanwhile counts as open or aborted.
	openFrom := map[int64]int64{}
	p.mu.Lock()
	for _, txn := range p.writing {
		openFrom[txn.ProducerID] = txn.First
	}
	p.mu.Unlock()

	hasher, page, bytes := c.idHasher(), &idsPage{Next: -1}, 0
	prints := hasher.events.Prints(nil)
	err := p.eachLiveBatch(ctx, c, from, to, func(b batch.Batch, recent bool) (more bool, err error) {
		if len(page.Notes) >= pageIDsMax || bytes >= pageBytesMax {
			page.Next = b.BaseOffset()
			return false, nil
		}
		var note byte
		if first, open := openFrom[b.ProducerID()]; open && b.BaseOffset() >= first {
			note = noteOpen
		}
		if recent {
			note |= noteRecent
		}
		if bytes += len(b); b.Control() || !wanted(b, note) {
			return true, nil
		}
		return true, c.eachID(b, func(id []byte, tombstone bool) {
			hasher.add(&prints, id, tombstone)
			page.Notes = append(page.Notes, note|c.Homes.Of(id))
		})
	})
	page.IDs = listOf(prints)
	return page, err
}

// eachLiveBatch visits the batches in [from, to) whose IDs may be remembered, markers too, until visit
// returns false. It leaves out aborted records. Records that damage hides count as lost.
func (p *Partition) eachLiveBatch(ctx context.Context, c *Config, from, to int64, visit func(b batch.Batch, recent bool) (more bool, _ error)) error {
	if !c.claims() {
		return fault.New(fault.InvalidRequest, "the IDs of %s have no homes to audit", p)
	}
	window := settings.Millis(c.Settings.DedupWindowMs)
	var buf []byte
	var aborted txnindex.Filter
	for _, s := range p.log.Segments() {
		if p.surelyOlder(s.LastAppend, window) {
			continue
		}
		// Where the window begins inside a segment, only the records' own times say where.
		recent, endsRecent := p.surelyYounger(s.FirstAppend, window), p.surelyYounger(s.LastAppend, window)
		startMillis := p.opts.now().UnixMilli() - c.Settings.DedupWindowMs
		for at, end := max(from, s.Base, p.Ends().Start), min(to, s.End); at < end; {
			if err := ctx.Err(); err != nil {
				return err
			}
			chunk, err := p.log.ReadBytes(buf, segment.Range{From: at, To: end, MaxBytes: scanBytesMax, AtLeastOne: true, Aborted: true})
			if errors.Is(err, fault.Damaged) {
				break
			} else if err != nil {
				return err
			}
			aborted.Reset(chunk.Aborted)
			for b := range batch.All(chunk.Data) {
				recent = recent || endsRecent && b.MaxTimestamp() > startMillis
				if aborted.Aborted(b) && !b.Control() {
					continue
				}
				if more, err := visit(b, recent); !more || err != nil {
					return err
				}
			}
			buf, at = chunk.Buffer, chunk.Next
		}
	}
	return nil
}

// ages returns the least and the most time that can have passed since an append, whose time is in Unix nanoseconds.
func (p *Partition) ages(appended int64) (least, most time.Duration) {
	most = p.opts.now().Sub(time.Unix(0, appended))
	if p.opts.Ages == nil {
		return most, most
	}
	least = p.opts.Ages.Age(appended, appended)
	return least, max(least, most)
}

func (p *Partition) surelyOlder(appended int64, window time.Duration) bool {
	least, _ := p.ages(appended)
	return least-commitLagMax > window
}

func (p *Partition) surelyYounger(appended int64, window time.Duration) bool {
	_, most := p.ages(appended)
	return most < window
}

// forgotOnRequest reports whether an ID may have been forgotten and stored again within the window. The caller holds mu.
func (p *Partition) forgotOnRequest(now shard.Time) bool {
	mark, _ := idMark(p.state.Config, now)
	return p.state.ForgotOnRequest > max(mark, 0)
}
