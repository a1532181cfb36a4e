package partition

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/cleaner"
	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// pair is two replicas that are given the same entries, unless the follower is down.
type pair struct {
	leader, follower *bare
	down             bool
	serial           int
}

func newPair(t *testing.T, values settings.Values) *pair {
	return &pair{leader: newBare(t).configured(values), follower: newBare(t).configured(values)}
}

func (p *pair) do(op shard.Op, req any) {
	p.leader.entry.Clock += shard.Time(time.Millisecond / 2)
	reply := p.leader.do(op, req)
	if p.follower.entry = p.leader.entry; !p.down {
		if other := p.follower.do(op, req); !reflect.DeepEqual(reply, other) {
			p.leader.t.Fatalf("%s gave the leader %+v and the follower %+v", op, reply, other)
		}
	}
}

func (p *pair) write(txn *Txn, records ...record.Record) {
	from := batch.NoProducer
	if txn != nil {
		from = batch.Producer{ID: txn.ProducerID, Transactional: true, Sequence: max(0, p.leader.producers.get(txn.ProducerID).NextSequence)}
	}
	p.do(appendEntry, p.leader.command(from, records...))
}

// checkpoint returns the state, and a directory of links to its files.
func (b *bare) checkpoint(dir string) ([]byte, []shard.File) {
	c := must(b.Checkpoint())
	defer c.Done(true)
	state := must(c.Sync())
	for _, f := range c.Files() {
		to := filepath.Join(dir, f.Name)
		if err := errors.Join(b.env.FS.MkdirAll(filepath.Dir(to)), b.env.FS.Link(filepath.Join(b.env.Dir, f.Name), to)); err != nil {
			b.t.Fatal(err)
		}
	}
	return state, c.Files()
}

// catchUp does what the cluster's driver does for a follower that is behind the journal, and
// returns how many bytes that sent of how many. spoil, if set, changes each part on its way.
func (p *pair) catchUp(spoil func(name string, data []byte)) (sent, total int64, err error) {
	p.serial++
	dir, partsDir := fmt.Sprint("data/links/", p.serial), fmt.Sprint("data/parts/", p.serial)
	fs := p.follower.env.FS
	ours, _ := p.follower.checkpoint(dir)
	state, files := p.leader.checkpoint(dir)
	var parts []shard.Part
	for _, f := range files {
		parts, total = append(parts, shard.Part{Name: f.Name, Size: f.Size}), total+f.Size
	}
	delta := must(p.leader.SnapshotDelta(dir, state, must(p.follower.SnapshotBase(ours))))
	if delta != nil {
		parts = delta.Parts
	}
	for _, part := range parts {
		data := must(vfs.ReadFile(p.leader.env.FS, filepath.Join(dir, part.Name)))[part.Offset:][:part.Size]
		if spoil != nil {
			spoil(part.Name, data)
		}
		to := filepath.Join(partsDir, part.Name)
		if err := errors.Join(fs.MkdirAll(filepath.Dir(to)), vfs.WriteFile(fs, to, data)); err != nil {
			return 0, 0, err
		}
		sent += part.Size
	}
	if delta == nil {
		dir = partsDir
	} else if state, err = p.follower.SnapshotMerge(dir, ours, partsDir, state, delta.Note); err != nil {
		return 0, 0, err
	}
	// The driver syncs the directories, so a power cut tests only what the merge wrote.
	for _, name := range []string{dir + "/ids", dir, filepath.Dir(dir), "data", "."} {
		_ = fs.SyncDir(name) // Some do not exist.
	}
	p.follower.restore(fs.(*memfs.FS).Image(memfs.DropUnsynced, 0), dir, state)
	p.down = false
	return sent, total, nil
}

// compact runs the cleaner until tombstones and markers have had their time.
func (b *bare) compact(passes int) {
	for pass := range passes {
		now := storyStart.Add(time.Duration(b.entry.Index)*time.Hour + time.Duration(pass)*time.Minute)
		target := cleaner.Target{Log: b.log, Settings: &b.Config().Settings, Start: b.Ends().Start, Stable: b.Ends().Stable}
		must(cleaner.New(cleaner.Options{Now: func() time.Time { return now }}).Force(ctx, target, func(context.Context) error { return nil }))
	}
}

// committed returns what a reader sees, or for a compacted topic the table that it builds.
func (b *bare) committed() (seen []string) {
	table := map[string]string{}
	for req := (ReadRequest{To: -1, SkipDeleted: true}); ; {
		reply := must(b.Read(ctx, &req))
		for _, r := range reply.Records {
			text := fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value)
			if seen, table[string(r.Key)] = append(seen, text), text; r.Value == nil {
				delete(table, string(r.Key))
			}
		}
		if req.From = reply.Next; len(reply.Records) == 0 {
			break
		}
	}
	if b.Config().Settings.Compact {
		seen = slices.DeleteFunc(seen, func(text string) bool {
			return !slices.Contains(slices.Collect(maps.Values(table)), text)
		})
	}
	return seen
}

func (p *pair) checkEqual() {
	p.leader.t.Helper()
	if ours, theirs := p.follower.committed(), p.leader.committed(); !slices.Equal(ours, theirs) {
		p.leader.t.Fatalf("the follower reads\n%v\nand the leader\n%v", ours, theirs)
	}
	if ours, theirs := must(p.follower.capture().encode()), must(p.leader.capture().encode()); !slices.Equal(ours, theirs) {
		p.leader.t.Fatalf("the follower's state is\n%+v\nand the leader's\n%+v", p.follower.capture(), p.leader.capture())
	}
}

var compacted = settings.Values{"cleanup.policy": "compact", "delete.retention.ms": "1"}

func keyed(key, value string) record.Record {
	if value == "" {
		return record.Record{Key: []byte(key)}
	}
	return record.Record{Key: []byte(key), Value: []byte(value)}
}

func TestAFollowerBehindADroppedTombstoneOrMarkerTakesAWholeCopy(t *testing.T) {
	p, txn := newPair(t, compacted), Txn{ProducerID: 1, Number: 1}
	p.write(nil, keyed("deleted", "v"), keyed("kept", "v"))
	p.do(BeginTxn, &txn)
	p.write(&txn, keyed("aborted", "v"))
	p.down = true
	p.write(nil, keyed("deleted", ""))
	p.do(EndTxn, &Marker{Txn: txn})
	p.write(nil, keyed("last", "v"))
	p.leader.compact(3)
	if sent, total, err := p.catchUp(nil); err != nil || sent != total {
		t.Fatalf("%d of %d bytes were sent: %v", sent, total, err)
	}
	if got := p.follower.committed(); !slices.Equal(got, []string{"1:kept=v", "5:last=v"}) {
		t.Fatalf("the follower has %v", got)
	}
}

func TestADeltaIsLittleMoreThanWhatWasMissed(t *testing.T) {
	p := newPair(t, settings.Values{"dedup.window.ms": "1d"})
	for i := range 2100 {
		p.down = i >= 2000
		p.write(nil, record.Record{ID: fmt.Sprint(i), Value: []byte("v")})
	}
	if sent, total, err := p.catchUp(nil); err != nil || sent > total/4 {
		t.Fatalf("%d of %d bytes were sent: %v", sent, total, err)
	}
	p.checkEqual()
	for i := range 2200 { // Both must give each ID the same verdict.
		p.write(nil, record.Record{ID: fmt.Sprint(i), Value: []byte("again")})
	}
}

func TestADamagedDeltaIsRefused(t *testing.T) {
	for _, at := range []int{7, 15, 70} { // the base offset, the leader epoch, a record
		p := newPair(t, nil)
		p.write(nil, keyed("a", "first"))
		p.down = true
		p.write(nil, keyed("b", "second"))
		if _, _, err := p.catchUp(func(_ string, data []byte) { data[at] ^= 2 }); !errors.Is(err, fault.Damaged) {
			t.Errorf("a flipped bit in byte %d gave %v", at, err)
		}
	}
}

// TestAFollowerCatchesUp takes a follower down again and again, while each replica rolls and
// compacts in its own time. It must then read, and decide, just as the leader does.
func TestAFollowerCatchesUp(t *testing.T) {
	deltas := 0
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 7))
		values := settings.Values{"dedup.window.ms": "100", "segment.bytes": "2000", "delete.retention.ms": "1"}
		if seed%2 == 0 {
			values["cleanup.policy"] = "compact,delete"
		}
		p := newPair(t, values)
		for step := range 600 {
			p.randomStep(random)
			if step%40 == 39 && p.down {
				sent, total, err := p.catchUp(nil)
				if err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
				if p.checkEqual(); sent < total {
					deltas++
				}
			}
			p.down = p.down || random.IntN(25) == 0
		}
	}
	if deltas < 50 {
		t.Fatalf("only %d snapshots were deltas", deltas)
	}
}

func (p *pair) randomStep(random *rand.Rand) {
	replica := []*bare{p.leader, p.follower}[random.IntN(2)]
	id := random.Int64N(2)
	txn := &Txn{ProducerID: id, Number: p.leader.entry.Index}
	open := p.leader.txns[id]
	if open != nil {
		txn.Number = open.Number
	}
	records := make([]record.Record, 1+random.IntN(4))
	for i := range records {
		records[i] = keyed(fmt.Sprint(random.IntN(30)), []string{"", "a", "b", "c"}[random.IntN(4)])
		records[i].ID = fmt.Sprint(random.IntN(600))
	}
	switch roll := random.IntN(100); {
	case roll < 3:
		_ = replica.log.Roll()
	case roll < 6:
		replica.compact(1 + random.IntN(2))
	case roll < 7:
		start := p.leader.Ends().Start + random.Int64N(40)
		p.do(trimEntry, &trimCommand{Start: start, Deleted: start})
	case roll < 8:
		c := *p.leader.Config()
		c.Version++
		if c.Settings.DedupWindowMs = 100; random.IntN(3) == 0 {
			c.Settings.DedupWindowMs = 0
		}
		p.do(Configure, &c)
	case roll < 40 && open == nil:
		p.do(BeginTxn, txn)
	case roll < 18:
		p.do(EndTxn, &Marker{Txn: *txn, Commit: random.IntN(2) == 0})
	case roll < 40:
		p.write(txn, records...)
	default:
		p.write(nil, records...)
	}
}

func TestAFollowerThatMissedAForgottenIDForgetsItToo(t *testing.T) {
	p := newPair(t, settings.Values{"dedup.window.ms": "1h"})
	p.leader.entry.Rules = shard.Rules2
	fill := func(prefix string) {
		for i := range 1000 {
			p.write(nil, record.Record{ID: fmt.Sprint(prefix, i), Value: []byte("v")})
		}
	}
	fill("a")
	p.down = true
	lost := p.leader.command(batch.NoProducer, record.Record{ID: "a0", Value: []byte("v")})
	p.leader.checkpoint("data/before")
	forget := &forgetCommand{IDs: lost.ids.prints.Data}
	for i := range uint64(500) { // Enough for a run that holds no commit time.
		forget.IDs = idstore.Fingerprint{Hi: i << 54}.Append(forget.IDs)
	}
	if err, _ := p.leader.do(forgetEntry, &forgetCommand{Term: 9}).(error); !errors.Is(err, fault.NotLeader) {
		t.Fatalf("another leader's command gave %v", err)
	}
	p.do(forgetEntry, forget)
	p.leader.checkpoint("data/after")
	fill("b")
	if _, _, err := p.catchUp(nil); err != nil {
		t.Fatal(err)
	}
	before := p.leader.Ends().High
	p.do(appendEntry, lost)
	if p.checkEqual(); p.follower.Ends().High != before+1 {
		t.Fatal("the forgotten ID was not stored")
	}
}
