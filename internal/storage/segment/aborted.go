package segment

import (
	"errors"
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

// AppendAbort indexes an aborted transaction with the segment that holds its marker.
// Call it after appending the marker, and before readers may pass it.
func (l *Log) AppendAbort(e txnindex.Entry) error {
	l.indexMu.Lock()
	defer l.indexMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return l.err
	}
	i := l.find(e.LastOffset)
	if i == len(l.segments) {
		return fmt.Errorf("index an abort in %s: there is no marker at offset %d", l.dir, e.LastOffset)
	}
	return l.segments[i].appendAbort(e)
}

func (s *segment) appendAbort(e txnindex.Entry) error {
	if e.FirstOffset < 0 || e.FirstOffset > e.LastOffset || e.LastOffset < max(s.Base, s.AbortsEnd) {
		return fmt.Errorf("the abort of offsets %d to %d is out of order in %s", e.FirstOffset, e.LastOffset, s.txn.path)
	}
	entry := e.Append(make([]byte, 0, txnindex.EntrySize))
	if err := s.txn.write(s.Aborts.Size(), entry); err != nil {
		return err
	}
	s.Aborts, s.AbortsEnd = s.Aborts.Add(entry), e.LastOffset+1
	return nil
}

// Aborted returns the aborted transactions that overlap [from, to), in the order of their
// markers. To read batches together with theirs, use Range.Aborted: cleaning could
// otherwise come between the two calls.
func (l *Log) Aborted(from, to int64) (entries []txnindex.Entry, err error) {
	err = l.consistently(true, func() error {
		entries, err = l.collectAborted(from, to)
		return err
	})
	return entries, err
}

func (l *Log) collectAborted(from, to int64) (entries []txnindex.Entry, err error) {
	for at, done := from, false; !done; {
		s, sum, end := l.nextWithAborts(at)
		if s == nil {
			break
		}
		if !s.txnChecked.Load() {
			// A rebuild changes the layout, which has the caller start again.
			if err := l.checkTxnIndex(s); err != nil {
				return nil, err
			}
		}
		entries, done, err = txnindex.Index{File: &s.txn, Sum: sum}.Collect(entries, from, to)
		if damagedTxnIndex(err) {
			s.txnChecked.Store(false)
			if failure := l.checkTxnIndex(s); failure != nil {
				err = failure
			}
		}
		if err != nil {
			return nil, err
		}
		at = end
	}
	return entries, nil
}

// nextWithAborts returns the first segment with an indexed abort marker at or past offset.
func (l *Log) nextWithAborts(offset int64) (s *segment, sum txnindex.Sum, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments[l.find(offset):] {
		if s.AbortsEnd > offset && s.Aborts.Count > 0 {
			return s, s.Aborts, s.End.Offset
		}
	}
	return nil, sum, 0
}

func damagedTxnIndex(err error) bool {
	return errors.Is(err, txnindex.ErrInvalid) || errors.Is(err, fault.Damaged)
}

// checkTxnIndex compares s's transaction index with its sum, and rebuilds it if they differ.
func (l *Log) checkTxnIndex(s *segment) error {
	l.indexMu.Lock()
	l.mu.Lock()
	sum, abortsEnd := s.Aborts, s.AbortsEnd
	l.mu.Unlock()
	err := txnindex.Index{File: &s.txn, Sum: sum}.Check()
	l.indexMu.Unlock()
	if damagedTxnIndex(err) {
		err = l.rebuildTxnIndex(s, abortsEnd, fmt.Errorf("%s: %w", s.txn.path, err))
	}
	s.txnChecked.Store(err == nil)
	return err
}

// rebuildTxnIndex reads the log from its start, since a transaction may begin in any earlier segment.
func (l *Log) rebuildTxnIndex(s *segment, abortsEnd int64, cause error) error {
	for {
		var tracker txnindex.Tracker
		var entries []byte
		err := l.Scan(0, abortsEnd, func(b batch.Batch) error {
			e, aborted, err := tracker.Observe(b)
			if aborted && e.LastOffset >= s.Base {
				entries = e.Append(entries)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("rebuild %s: %w", s.txn.path, err)
		}
		now, err := l.replaceTxnIndex(s, abortsEnd, entries)
		if err != nil {
			return err
		}
		if now == abortsEnd {
			l.rebuilt(cause)
			return nil
		}
		abortsEnd = now
	}
}

// replaceTxnIndex stores entries as the whole index, unless it no longer ends at abortsEnd.
// It returns where the index ends. After a crash the checkpoint's sum may not match the
// new contents, which only causes another rebuild.
func (l *Log) replaceTxnIndex(s *segment, abortsEnd int64, entries []byte) (int64, error) {
	l.indexMu.Lock()
	defer l.indexMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.AbortsEnd != abortsEnd {
		return s.AbortsEnd, nil
	}
	l.layout.Add(1)
	err := s.txn.write(0, entries)
	if err == nil {
		err = s.txn.cutBack(int64(len(entries)))
	}
	if err == nil {
		s.Aborts = txnindex.Sum{}.Add(entries)
	}
	return abortsEnd, err
}
