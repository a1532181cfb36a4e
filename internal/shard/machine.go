package shard

import (
	"context"
	"log/slog"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/model/ref"
)

// ID names a shard within its cluster. It is never reused.
type ID = ref.Shard

// MetaID is the metadata shard, which every node holds.
const MetaID ID = 1

// NodeID names a node, and is its Kafka broker ID. Zero means none.
type NodeID int32

// Kind says which Machine a shard runs.
type Kind uint8

// The kinds of shard. The numbers are stored.
const (
	KindMeta      Kind = 1
	KindPartition Kind = 2
	KindGroup     Kind = 3
	KindTxn       Kind = 4
	KindIDSet     Kind = 5
)

// Spec is what never changes about a shard.
type Spec struct {
	ID   ID   `cbor:"1,keyasint"`
	Kind Kind `cbor:"2,keyasint"`
	// Dir is the shard's own directory, slash-separated and relative to the
	// data directory. It is empty for a shard whose state is all in its checkpoint.
	Dir string `cbor:"3,keyasint,omitempty"`
	// Name and Index say what the shard is for: a topic and partition, an ID set
	// and its share, or just a coordinator's number.
	Name  string `cbor:"4,keyasint,omitempty"`
	Index int32  `cbor:"5,keyasint,omitempty"`
}

// Time is a reading of a shard's clock, in nanoseconds. It starts near Unix time,
// never falls, follows elapsed monotonic time, and at a restart or failover adds
// only the time that is known to have passed.
type Time int64

// Add returns t moved on by d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Entry is one committed command.
type Entry struct {
	Index uint64
	Term  uint64 // also Kafka's leader epoch
	Clock Time   // what locks, IDs, producers and transactions expire by
	Wall  int64  // the leader's Clock.Read in Unix nanoseconds, for append times
	Rules uint16 // the version of the rules to apply it by
	Op    Code
	// Data is the encoded request. It is read-only, and valid until Flush returns.
	Data []byte
}

// Machine is a shard's deterministic state. The driver calls Restore, Apply, Flush,
// Checkpoint, Lead and Close one at a time, on goroutines that other shards share,
// so none of them may wait for a proposal. Serve runs beside them all.
type Machine interface {
	// Restore loads a checkpoint's State, or starts empty if it is nil. It cuts
	// the shard's files back to that state and removes those it does not list.
	Restore(state []byte) error

	// Apply runs one entry. The reply is a pointer to the command's reply type, or an
	// error for a refusal, and must not alias e.Data. Apply reads no clock, randomness
	// or live setting. A non-nil err is an I/O failure: it stops the shard.
	Apply(e *Entry) (reply any, err error)

	// Flush ends a run of Apply calls: it shows their effects to readers and wakes
	// them. The run's replies are released after it. An error stops the shard.
	Flush() error

	// Checkpoint captures the state as of the last Flush. It should be quick:
	// slow work belongs in the Checkpoint's Sync.
	Checkpoint() (*Checkpoint, error)

	// Lead says that this replica has begun or stopped leading. It begins only after
	// recovery, with every earlier entry applied. Leader-only state starts afresh.
	Lead(term uint64, leading bool)

	// Serve answers a request that is not a command. It may block until ctx ends,
	// and may propose. req and the reply are pointers to the request's types.
	Serve(ctx context.Context, op Code, req any) (reply any, err error)

	// Close wakes waiters, waits for the machine's goroutines and closes its files.
	// Proposals already fail by then.
	Close() error
}

// Checkpoint is a machine's state at one index, on its way to the disk. A shard has
// one at a time, and Apply goes on while it is written.
type Checkpoint struct {
	// Sync makes durable every file and directory entry that the state refers to, then
	// returns the state, which should start with a format version. The journal has been
	// synced through the checkpoint's index by then. An error stops the shard, unless its
	// code is fault.DiskFull: then the checkpoint is tried again later.
	Sync func() (state []byte, err error)
	// Files, if set, lists every file that Restore needs beside the state. It is called after
	// Sync, and only for a backup or snapshot, which hard-links them before Done. So until
	// Done each keeps its name, and the listed bytes are never rewritten in place.
	Files func() []File
	// Done, if set, runs last. Once durable is true the state is the one that a restart
	// will load, so files that only older states listed may be deleted.
	Done func(durable bool)
}

// File is the first Size bytes of a file in a shard's directory.
type File struct {
	Name string `cbor:"1,keyasint"` // slash-separated, relative to Env.Dir
	Size int64  `cbor:"2,keyasint"`
}

// Env is what a Machine is given.
type Env struct {
	Spec Spec
	FS   vfs.FS
	// Dir is Spec.Dir as a path in FS. The machine creates it when it first needs it, and
	// syncs it and its parents before a checkpoint refers to it. The driver removes it.
	Dir    string
	Self   Replica // usable once Lead has first been called
	Router Router
	Log    *slog.Logger
}

// Factory makes the machine for a shard. It does no I/O.
type Factory func(Env) (Machine, error)
