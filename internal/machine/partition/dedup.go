package partition

import (
	"encoding/binary"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// LockedIDsMax is how many IDs the open transactions of a partition may lock together.
// A write that would pass it is refused.
const LockedIDsMax = 1 << 20

// idList is the IDs of an append's records.
type idList struct {
	prints idstore.Prints
	// indexes has four bytes for each ID, the index of its record. It is empty when
	// every record has an ID.
	indexes []byte
}

func (l *idList) record(i int) int32 {
	if len(l.indexes) == 0 {
		return int32(i)
	}
	return int32(binary.LittleEndian.Uint32(l.indexes[4*i:]))
}

// lockedID is an ID that an open transaction has stored.
type lockedID struct {
	_     struct{} `cbor:",toarray"`
	Print idstore.Fingerprint
	Key   idstore.Generation
}

// findDuplicates fills s.verdicts and returns the indexes of the records not to store.
// It changes nothing, so the append may still be refused. txn may be nil.
func (p *Partition) findDuplicates(ids *idList, txn *openTxn, s *scratch) (duplicates []int32, refusal, err error) {
	s.verdicts = s.verdicts[:0]
	if ids.prints.Len() == 0 {
		return nil, nil, nil
	}
	if refusal := p.checkUnclaimed(ids.prints); refusal != nil {
		return nil, refusal, nil
	}
	if refusal := p.ids.Admit(ids.prints); refusal != nil {
		return nil, refusal, nil
	}
	if s.verdicts, err = p.ids.Lookup(ids.prints, s.verdicts); err != nil {
		return nil, nil, err
	}
	for i, verdict := range s.verdicts {
		if verdict == idstore.Unseen && len(p.locks) > 0 {
			switch holder := p.lockHolder(ids.prints, i); holder {
			case nil:
			case txn: // The first copy shares this one's fate.
				verdict, s.verdicts[i] = idstore.Repeat, idstore.Repeat
			default:
				return nil, fault.New(fault.IDLocked, "record %d: its ID is in producer %d's open transaction on %s; send it again once that has ended",
					ids.record(i), holder.ProducerID, p), nil
			}
		}
		if verdict != idstore.Unseen {
			duplicates = append(duplicates, ids.record(i))
		}
	}
	if txn != nil && len(p.locks)+len(s.verdicts)-len(duplicates) > LockedIDsMax {
		return nil, fault.New(fault.LimitReached, "open transactions may hold %d IDs in %s; commit more often", LockedIDsMax, p), nil
	}
	return duplicates, nil, nil
}

func (p *Partition) lockHolder(prints idstore.Prints, i int) *openTxn {
	for age := range prints.Width {
		if holder := p.locks[prints.At(i, age)]; holder != nil {
			return holder
		}
	}
	return nil
}

// rememberIDs commits the new IDs of a stored append, or locks them for its transaction.
func (p *Partition) rememberIDs(prints idstore.Prints, verdicts []idstore.Verdict, txn *openTxn, now shard.Time) error {
	if len(verdicts) == 0 {
		return nil
	}
	if txn == nil {
		return p.ids.AddUnseen(prints, verdicts, now)
	}
	for i, verdict := range verdicts {
		if verdict == idstore.Unseen {
			txn.Locks = append(txn.Locks, lockedID{Print: prints.At(i, 0), Key: prints.Generation})
			p.lock(prints.At(i, 0), txn)
		}
	}
	return nil
}

func (p *Partition) lock(id idstore.Fingerprint, txn *openTxn) {
	if p.locks == nil {
		p.locks = map[idstore.Fingerprint]*openTxn{}
	}
	p.locks[id] = txn
}

// unlockIDs commits a transaction's IDs, or frees them.
func (p *Partition) unlockIDs(txn *openTxn, commit bool, now shard.Time) error {
	p.claims.EndTxn(txn.ProducerID, commit)
	if commit && len(txn.Locks) > 0 && p.state.Config.Homes.Strays > 0 {
		p.state.StrayAt = now
	}
	for _, id := range txn.Locks {
		delete(p.locks, id.Print)
		if commit {
			if err := p.ids.Add(id.Print, id.Key, now); err != nil {
				return err
			}
		}
	}
	txn.Locks = nil
	if len(p.locks) == 0 {
		p.locks = nil // A map never shrinks.
	}
	return nil
}

// forgetIDs ends deduplication.
func (p *Partition) forgetIDs() error {
	p.locks, p.state.StrayAt = nil, 0
	p.claims.Clear()
	for _, txn := range p.txns {
		txn.Locks = nil
	}
	return p.ids.Clear()
}

// idMark returns the commit time at or before which IDs have expired, if the topic has a window.
func idMark(c *Config, now shard.Time) (mark shard.Time, ok bool) {
	if c == nil || c.Settings.DedupWindowMs == 0 {
		return 0, false
	}
	return now.Add(-settings.Millis(c.Settings.DedupWindowMs)), true
}
