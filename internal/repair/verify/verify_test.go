package verify_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/storage/journal"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

const (
	checkpointed = 600 // records, each with an ID
	journaled    = 20
	abortedValue = "aborted"
)

func event(i int) record.Record {
	return record.Record{ID: fmt.Sprint("id-", i), Value: fmt.Appendf(nil, "event-%04d%s", i, strings.Repeat(".", 400))}
}

func open(fs vfs.FS, dir string, values settings.Values) (*brokertest.Broker, error) {
	return brokertest.Open(brokertest.Config{FS: fs, Dir: dir, Settings: new(must(settings.ParseBroker(values)))})
}

// killedStore returns the disk of a killed node that has every kind of file, and a backup of it.
func killedStore(t *testing.T) *memfs.FS {
	ctx, fs := t.Context(), memfs.New()
	b := must(open(fs, "data", nil))
	defer b.Close()
	topic, _, err := b.CreateTopic(ctx, broker.NewTopic{Name: "t", Partitions: 1, Replicas: broker.Default, Settings: settings.Values{"dedup.window.ms": "1h"}})
	p := must(broker.PartitionOf(must(topic, err), 0))

	txn := partition.Txn{ProducerID: 9, Number: 1}
	must(partition.BeginTxn.Call(ctx, b.Driver(), p.Shard, &txn))
	must(b.Append(ctx, p, &partition.AppendRequest{Txn: &txn, Records: []record.Record{{Value: []byte(abortedValue)}}}))
	must(partition.EndTxn.Call(ctx, b.Driver(), p.Shard, &partition.Marker{Txn: txn}))
	for i := 0; i < checkpointed; i += 10 {
		var records []record.Record
		for j := range 10 {
			records = append(records, event(i+j))
		}
		must(b.Append(ctx, p, &partition.AppendRequest{Records: records}))
	}
	check(b.LocalPartitions()[0].Machine.Log().Roll())
	must(backup.Store(ctx, fs, "backup", b.Backup))
	for i := range journaled {
		must(b.Append(ctx, p, &partition.AppendRequest{Records: []record.Record{event(checkpointed + i)}}))
	}
	return fs.Image(memfs.KeepUnsynced, 0)
}

// events opens a store and returns the numbers of the events that it serves before any error.
// It fails the test if it is given anything that was not written and committed.
func events(t *testing.T, fs vfs.FS, dir string) (numbers []int, err error) {
	b, err := open(fs, dir, nil)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	p := must(b.Partition(t.Context(), "t", 0))
	for req := (partition.ReadRequest{To: -1}); ; {
		reply, err := partition.Read.Call(t.Context(), b.Driver(), p.Shard, &req)
		if err != nil {
			return numbers, err
		}
		for _, r := range reply.Records {
			i := int(r.Offset) - 2
			if want := event(i); r.ID != want.ID || !bytes.Equal(r.Value, want.Value) {
				t.Fatalf("offset %d reads as %q, %.20q", r.Offset, r.ID, r.Value)
			}
			numbers = append(numbers, i)
		}
		if req.From = reply.Next; req.From >= reply.Ends.Stable {
			return numbers, nil
		}
	}
}

// flipBit flips a bit in the first file below dir whose path has part and which holds near,
// or else at a fraction of its length. It returns the path.
func flipBit(t *testing.T, fs *memfs.FS, dir, part, near string, fraction float64) (flipped string) {
	check(vfs.Walk(fs, dir, func(path string, size int64) error {
		data := must(vfs.ReadFile(fs, path))
		if flipped != "" || !strings.Contains(filepath.ToSlash(path), part) || size == 0 || !bytes.Contains(data, []byte(near)) {
			return nil
		}
		at := bytes.Index(data, []byte(near)) + int(fraction*float64(size))
		flipped = path
		file := must(fs.OpenFile(path, os.O_RDWR)) // In place, since a store may be reading it.
		_, err := file.WriteAt([]byte{data[at] ^ 4}, int64(at))
		return errors.Join(err, file.Sync(), file.Close())
	}))
	if flipped == "" {
		t.Fatalf("no file has %q in its name and %q in it", part, near)
	}
	return flipped
}

type flip struct {
	part, near string
	fraction   float64
	repairable bool
	loss       string // in the finding
	left       int    // events after the repair
}

const all = checkpointed + journaled

var flips = map[string]flip{
	"segment":           {".log", "event-0305", 0, true, "offsets 302 to 311", all - 10},
	"segment's end":     {".log", "event-0599", 0, true, "offsets 592 to 601", all - 10},
	"seek index":        {".seek", "", 0.5, true, "", all},
	"transaction index": {".txnindex", "", 0.25, true, "", all},
	"ID filter":         {".run", "", 0.02, true, "", all},
	"IDs":               {".run", "", 0.9, true, "of the 600 remembered IDs", all},
	"journal":           {journal.DirName + "/", "event-0610", 0, true, "every write after", checkpointed + 10},
	"checkpoints":       {"checkpoints", "", 0.5, false, "", 0},
	"identity":          {"identity", "", 0.5, false, "", 0},
}

func TestAFlippedBitInEachKindOfFileIsFoundAndNeverReadAsData(t *testing.T) {
	whole := killedStore(t)
	if report := must(verify.Run(whole, "data", verify.Options{})); len(report.Findings) > 0 || report.Bytes < 400*checkpointed {
		t.Fatalf("a whole store gave %+v", report)
	}
	for name, c := range flips {
		t.Run(name, func(t *testing.T) {
			fs := whole.Image(memfs.KeepUnsynced, 0)
			path := flipBit(t, fs, "data", c.part, c.near, c.fraction)
			if got, err := events(t, fs.Image(memfs.KeepUnsynced, 0), "data"); len(got) < all && !errors.Is(err, fault.Damaged) {
				t.Fatalf("a reader got %d of %d events, and then %v", len(got), all, err)
			}

			for _, repair := range []bool{false, true} {
				report := must(verify.Run(fs, "data", verify.Options{Repair: repair}))
				if len(report.Findings) != 1 || report.Repaired != (repair && c.repairable) {
					t.Fatalf("got %+v", report)
				}
				f := report.Findings[0]
				if f.Path != path || !strings.Contains(f.Loss, c.loss) || (f.Loss == "") != (c.loss == "") || (f.Remedy == "") != c.repairable {
					t.Fatalf("damage to %s gave %+v", path, f)
				}
				if repair && c.loss != "" && !must(vfs.Exists(fs.Image(memfs.DropUnsynced, 0), f.Aside)) {
					t.Fatalf("nothing was set aside: %+v", f)
				}
			}
			if c.repairable {
				expectRepaired(t, fs.PowerCut(memfs.DropUnsynced, 0), c.left)
			}
		})
	}
}

func expectRepaired(t *testing.T, fs *memfs.FS, left int) {
	t.Helper()
	for range 2 { // The second time, the store has replayed its journal and made checkpoints.
		if report := must(verify.Run(fs, "data", verify.Options{})); len(report.Findings) > 0 {
			t.Fatalf("after the repair: %+v", report.Findings[0])
		}
		if got, err := events(t, fs, "data"); len(got) != left || err != nil {
			t.Fatalf("after the repair there are %d events, want %d: %v", len(got), left, err)
		}
	}
}

func TestARepairSurvivesAPowerCutAtEveryStep(t *testing.T) {
	damaged := killedStore(t)
	for _, name := range []string{"segment", "IDs", "journal"} {
		flipBit(t, damaged, "data", flips[name].part, flips[name].near, flips[name].fraction)
	}
	var images []*memfs.FS
	damaged.SetHook(func(step memfs.Step) error {
		if step.Op.Mutates() {
			images = append(images, damaged.Image(memfs.Loss(len(images)%2), uint64(len(images))))
		}
		return nil
	})
	must(verify.Run(damaged, "data", verify.Options{Repair: true}))
	for _, fs := range images {
		must(verify.Run(fs, "data", verify.Options{Repair: true}))
		expectRepaired(t, fs, checkpointed)
	}
}

func TestRepairedIDsStillDeduplicate(t *testing.T) {
	fs := killedStore(t)
	flipBit(t, fs, "data", ".run", "", 0.9)
	var lost int
	must(fmt.Sscan(must(verify.Run(fs, "data", verify.Options{Repair: true})).Findings[0].Loss, &lost))
	b := must(open(fs, "data", nil))
	defer b.Close()
	var again []record.Record
	for i := range all {
		again = append(again, event(i))
	}
	results := must(b.Append(t.Context(), must(b.Partition(t.Context(), "t", 0)), &partition.AppendRequest{Records: again}))
	if stored := slices.DeleteFunc(results, func(r record.Result) bool { return r.Duplicate }); len(stored) != lost || lost > 100 {
		t.Errorf("%d IDs were reported lost, and %d records were stored again", lost, len(stored))
	}
}

func TestVerifyRefusesARunningStoreAndAStrangeDirectory(t *testing.T) {
	fs := memfs.New()
	b := must(open(fs, "data", nil))
	defer b.Close()
	for dir, want := range map[string]fault.Code{"data": fault.DirectoryLocked, "nowhere": fault.NotFound} {
		if _, err := verify.Run(fs, dir, verify.Options{}); !errors.Is(err, want) {
			t.Errorf("%s gave %v", dir, err)
		}
	}
}

func noPace(int64) error { return nil }

func TestADamagedBackupIsFoundAndNotRestored(t *testing.T) {
	whole := killedStore(t)
	if report := must(verify.Run(whole, "backup", verify.Options{})); len(report.Findings) > 0 || report.Files != 5 {
		t.Fatalf("a whole backup gave %+v", report)
	}
	for _, part := range []string{".log", ".seek", ".txnindex", ".run", backup.ManifestName} {
		fs := whole.Image(memfs.KeepUnsynced, 0)
		path := flipBit(t, fs, "backup", part, "", 0.5)
		if report := must(verify.Run(fs, "backup", verify.Options{})); len(report.Findings) == 0 || report.Findings[0].Path != path {
			t.Errorf("damage to %s gave %+v", path, report)
		}
		_, err := backup.Restore(fs, "backup", "restored", noPace)
		if names, _ := fs.List("restored"); !errors.Is(err, fault.Damaged) || len(names) > 1 {
			t.Errorf("damage to %s gave %v, and left %v", path, err, names)
		}
	}
}

func TestAnInterruptedRestoreNeverOpensAsAStore(t *testing.T) {
	fs := killedStore(t)
	var images []*memfs.FS
	fs.SetHook(func(step memfs.Step) error {
		if step.Op.Mutates() {
			images = append(images, fs.Image(memfs.Loss(len(images)%2), uint64(len(images))))
		}
		return nil
	})
	must(backup.Restore(fs, "backup", "restored", noPace))
	images = append(images, fs.Image(memfs.DropUnsynced, 0))
	for i, image := range images {
		names, _ := image.List("restored")
		if !slices.Contains(names, "topics") && i < len(images)-1 {
			continue // Nothing has been restored, so it is a new directory.
		}
		if got, err := events(t, image, "restored"); (err == nil || i == len(images)-1) && len(got) != checkpointed {
			t.Fatalf("after step %d of %d it opens with %d events: %v", i, len(images), len(got), err)
		}
	}
}

func TestDamageToWaitingUsersIsFound(t *testing.T) {
	fs := killedStore(t)
	check(auth.AddToSeed(fs, "data", &auth.User{Name: "ann"}))
	if report := must(verify.Run(fs, "data", verify.Options{})); len(report.Findings) > 0 {
		t.Fatalf("a whole file gave %+v", report.Findings[0])
	}
	path := flipBit(t, fs, "data", auth.SeedFile, "ann", 0)
	report := must(verify.Run(fs, "data", verify.Options{Repair: true}))
	if len(report.Findings) != 1 || report.Findings[0].Path != path || report.Findings[0].Remedy == "" || report.Repaired {
		t.Errorf("got %+v", report)
	}
}

func TestTheBackgroundCheckFindsDamageThatNobodyReads(t *testing.T) {
	ctx, fs := t.Context(), killedStore(t)
	b := must(open(fs, "data", settings.Values{"verify.interval.ms": "1"}))
	defer b.Close()
	call := &idset.Call{Op: idset.Commit, Owner: "me"}
	for i := range 10_000 {
		call.IDs = append(call.IDs, fmt.Sprint(i))
	}
	must(b.CallIDs(ctx, "default", call))
	check(b.Backup(ctx, nil, func(backup.Chunk) error { return nil })) // It seals the IDs into files.

	for i, dir := range []string{"data/topics", "data/topics", "data/ids"} {
		damage := flips["IDs"]
		if i == 0 {
			damage = flips["segment"]
		}
		flipBit(t, fs, dir, damage.part, damage.near, damage.fraction)
		for giveUp := time.Now().Add(time.Minute); b.VerifierStats().Damaged != i+1; time.Sleep(time.Millisecond) {
			if time.Now().After(giveUp) {
				t.Fatalf("damage to a %s file in %s gave %+v", damage.part, dir, b.VerifierStats())
			}
		}
	}
}
