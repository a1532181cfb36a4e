package partition

import (
	"bytes"
	"errors"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/storage/inspect"
	"github.com/oncelog/oncelog/internal/storage/segment"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// What FuzzReplica takes its bytes for.
const (
	asEntry = iota
	asState
	asSegment
	asSnapshotBase
	asSnapshotNote
	asLeaderState
	roles
)

// FuzzReplica gives any bytes to a partition, as one of the things that it reads from its disk or from
// a peer. An error is fine. Without one, what is left must checkpoint, and restore to the same state.
func FuzzReplica(f *testing.F) {
	const dir, partsDir = "links", "parts"
	b := newBare(f).configured(settings.Values{"dedup.window.ms": "1h", "dedup.id": "header:id", "cleanup.policy": "compact"})
	records := func(id string) []record.Record {
		return []record.Record{{Key: []byte("k"), Value: []byte("v"), ID: id}, {Key: []byte("k"), ID: "same"}}
	}
	txn := Txn{ProducerID: 1, Number: 1}
	b.do(appendEntry, b.command(batch.Producer{ID: 2}, records("a")...))
	b.compact(1) // It leaves its note in the state.
	behind, _ := b.checkpoint("behind")
	b.do(BeginTxn, &txn)
	b.do(appendEntry, b.command(batch.Producer{ID: 1, Transactional: true}, records("b")...))
	state, files := b.checkpoint(dir)
	base := must(b.SnapshotBase(behind))
	delta := must(b.SnapshotDelta(dir, state, base))
	disk := b.env.FS.(*memfs.FS)
	for _, part := range delta.Parts {
		data := must(vfs.ReadFile(disk, filepath.Join(dir, part.Name)))[part.Offset:][:part.Size]
		if err := errors.Join(disk.MkdirAll(partsDir), vfs.WriteFile(disk, filepath.Join(partsDir, part.Name), data)); err != nil {
			f.Fatal(err)
		}
	}
	logPath := filepath.Join(dir, files[0].Name)
	for role, seed := range map[uint8][]byte{
		asState: state, asSegment: must(vfs.ReadFile(disk, logPath)), asSnapshotBase: base, asSnapshotNote: delta.Note, asLeaderState: state,
	} {
		f.Add(role, uint16(0), seed)
	}
	native := b.command(batch.NoProducer, records("c")...)
	native.flags, native.session = flagNative, Session{ID: 1}
	config := *b.Config()
	config.Version++
	for _, seed := range []struct {
		op  shard.Op
		req any
	}{
		{appendEntry, native}, {appendEntry, b.command(batch.Producer{ID: 2, Sequence: 2}, records("d")...)},
		{BeginTxn, &Txn{ProducerID: 3, Number: 1}}, {EndTxn, &Marker{Txn: txn, Commit: true}}, {ForceEndTxn, &Marker{Txn: txn}},
		{AcquireWriter, &WriterRequest{Token: 1, Owner: "o", Lease: 5}}, {RenewWriter, &WriterToken{Token: 1}}, {ReleaseWriter, &WriterToken{Token: 1}},
		{Configure, &config}, {trimEntry, &trimCommand{Start: 2}}, {quotaEntry, &quotaState{Basis: b.state.Basis, Over: true}},
		{tickEntry, &tickCommand{ProducerExpiry: 1}}, {tickEntry, &tickCommand{ProducerExpiry: -1}}, {Hold, none},
	} {
		f.Add(uint8(asEntry), uint16(seed.op.Code()), must(shard.Marshal(seed.req)))
	}

	f.Fuzz(func(t *testing.T, role uint8, op uint16, data []byte) {
		fs, dir, state := disk.Image(memfs.KeepUnsynced, 0), dir, state
		opts := &Options{Segments: segment.NewPool(segment.PoolOptions{}), IDs: idstore.NewPool(4096)}
		t.Cleanup(func() { opts.Segments.Close() })
		load := func(state []byte) (*Partition, error) {
			m := must(Factory(opts)(shard.Env{Spec: testSpec, FS: fs, Dir: dir, Log: slog.New(slog.DiscardHandler)}))
			t.Cleanup(func() { _ = m.Close() })
			return m.(*Partition), m.Restore(state)
		}
		var err error
		switch merger := (&Partition{env: shard.Env{FS: fs}}); role % roles {
		case asState:
			state = data
			_, _ = Verify(&inspect.Inspector{FS: fs}, dir, state)
			_, _ = merger.SnapshotDelta(dir, state, base) // It reads the cleaner's note.
		case asSegment:
			if err := vfs.WriteFile(fs, logPath, data); err != nil {
				t.Fatal(err)
			}
			repaired, err := Verify(&inspect.Inspector{FS: fs, Repair: true, Root: ".", Aside: inspect.AsideDir}, dir, state)
			if err != nil {
				t.Fatalf("a damaged segment cannot be repaired: %v", err)
			} else if repaired != nil {
				state = repaired
			}
		case asSnapshotBase:
			_, err = merger.SnapshotDelta(dir, state, data)
		case asSnapshotNote:
			dir = "behind"
			state, err = merger.SnapshotMerge(dir, behind, partsDir, state, data)
		case asLeaderState:
			dir = "behind"
			state, err = merger.SnapshotMerge(dir, behind, partsDir, data, delta.Note)
		}
		if err != nil {
			return
		}
		first, err := load(state)
		if err == nil && role%roles == asEntry {
			entry := b.entry
			entry.Index, entry.Op, entry.Data = entry.Index+1, shard.Code(op), data
			_, err = first.Apply(&entry)
			err = errors.Join(err, first.Flush())
		}
		if err != nil {
			if role%roles == asSegment {
				t.Fatalf("a repaired partition does not load: %v", err)
			}
			return
		}
		c := must(first.Checkpoint())
		state = must(c.Sync())
		c.Done(true)
		second, err := load(state)
		if err != nil || !bytes.Equal(must(first.capture().encode()), must(second.capture().encode())) {
			t.Fatalf("the state %x does not restore to itself: %v", state, err)
		}
	})
}
