package cluster

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// entryOverheadBytes is roughly the memory of an entry apart from its data.
const entryOverheadBytes = 128

// raftLog is the entries of one group that are in memory: all that are not applied, and
// those that a lagging replica may need. The journal is read only at a restart.
type raftLog struct {
	base, baseTerm uint64 // of the entry before the first
	entries        []*pb.Entry
	bytes          int64
	total          *int64 // of all the node's logs
}

func entryBytes(entries ...*pb.Entry) (n int64) {
	for _, e := range entries {
		n += int64(entryOverheadBytes + len(e.Data))
	}
	return n
}

// boxedEntry lets an entry and the numbers that it points to share one allocation.
type boxedEntry struct {
	entry       pb.Entry
	term, index uint64
	kind        pb.EntryType
}

func newEntry(term, index uint64, config bool, data []byte) *pb.Entry {
	b := &boxedEntry{term: term, index: index}
	if config {
		b.kind = pb.EntryConfChange
	}
	b.entry.Term, b.entry.Index, b.entry.Type, b.entry.Data = &b.term, &b.index, &b.kind, data
	return &b.entry
}

func isConfig(e *pb.Entry) bool { return e.GetType() == pb.EntryConfChange }

func entryRecord(id shard.ID, e *pb.Entry) journal.Record {
	kind := journal.KindRaftEntry
	if isConfig(e) {
		kind = journal.KindRaftConfig
	}
	return journal.Record{Kind: kind, Shard: uint64(id), Term: e.GetTerm(), Index: e.GetIndex(), Data: e.Data}
}

func (l *raftLog) last() uint64 { return l.base + uint64(len(l.entries)) }

func (l *raftLog) count(n int64) {
	l.bytes += n
	*l.total += n
}

// append replaces the entries from the first one's index on.
func (l *raftLog) append(entries ...*pb.Entry) error {
	first := entries[0].GetIndex()
	if first <= l.base || first > l.last()+1 {
		return fmt.Errorf("entry %d does not follow the log of %d to %d", first, l.base, l.last())
	}
	keep := first - l.base - 1
	l.count(entryBytes(entries...) - entryBytes(l.entries[keep:]...))
	clear(l.entries[keep:])
	l.entries = append(l.entries[:keep], entries...)
	return nil
}

// trim drops the entries up to and including index.
func (l *raftLog) trim(index uint64) {
	if index <= l.base {
		return
	}
	dropped := l.entries[:index-l.base]
	l.base, l.baseTerm = index, dropped[len(dropped)-1].GetTerm()
	l.count(-entryBytes(dropped...))
	clear(dropped)
	if l.entries = l.entries[len(dropped):]; len(l.entries) == 0 {
		l.entries = nil
	}
}

// between returns the entries after one index and up to another. The slice is the log's own.
func (l *raftLog) between(after, through uint64) []*pb.Entry {
	return l.entries[after-l.base : through-l.base]
}

func (l *raftLog) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	if lo <= l.base {
		return nil, raft.ErrCompacted
	}
	if hi > l.last()+1 {
		return nil, raft.ErrUnavailable
	}
	entries, size := l.between(lo-1, hi-1), uint64(0)
	for i, e := range entries {
		if size += uint64(entryBytes(e)); size > maxSize && i > 0 {
			entries = entries[:i]
			break
		}
	}
	return slices.Clone(entries), nil // Senders and appliers read it after the lock is released.
}

func (l *raftLog) Term(i uint64) (uint64, error) {
	switch {
	case i < l.base:
		return 0, raft.ErrCompacted
	case i == l.base:
		return l.baseTerm, nil
	case i > l.last():
		return 0, raft.ErrUnavailable
	}
	return l.entries[i-l.base-1].GetTerm(), nil
}

func (l *raftLog) LastIndex() (uint64, error)  { return l.last(), nil }
func (l *raftLog) FirstIndex() (uint64, error) { return l.base + 1, nil }

// storage is a replica as the Raft library sees it.
type storage struct {
	*raftLog
	r *replica
}

func (s storage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	h := s.r.hard
	return &pb.HardState{Term: &h.term, Vote: &h.vote, Commit: &h.commit}, s.r.config.confState(), nil
}

// Snapshot only has to make the library ask for one. What is sent is captured later.
func (s storage) Snapshot() (*pb.Snapshot, error) {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: new(s.base), Term: new(s.baseTerm)}}, nil
}

// quietLogger drops the library's chatter. Its panics stop one replica, in Driver.guard.
type quietLogger struct{}

func (quietLogger) Debug(...any)                   {}
func (quietLogger) Debugf(string, ...any)          {}
func (quietLogger) Info(...any)                    {}
func (quietLogger) Infof(string, ...any)           {}
func (quietLogger) Warning(...any)                 {}
func (quietLogger) Warningf(string, ...any)        {}
func (quietLogger) Error(...any)                   {}
func (quietLogger) Errorf(string, ...any)          {}
func (quietLogger) Fatal(v ...any)                 { panic(fmt.Sprint(v...)) }
func (quietLogger) Fatalf(format string, v ...any) { panic(fmt.Sprintf(format, v...)) }
func (quietLogger) Panic(v ...any)                 { panic(fmt.Sprint(v...)) }
func (quietLogger) Panicf(format string, v ...any) { panic(fmt.Sprintf(format, v...)) }
