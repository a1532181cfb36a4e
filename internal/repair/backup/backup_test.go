package backup

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var saved = engine.Saved{Spec: shard.Spec{ID: 7, Kind: shard.KindPartition, Dir: "topics/t-0"}, Index: 3, Term: 1, State: []byte("state")}

// source sends a cut of one shard, whose file has grown since.
func source(t testing.TB, member bool) func(func(Chunk) error) error {
	fs := memfs.New()
	check(t, errors.Join(fs.MkdirAll("links/topics/t-0"), vfs.WriteFile(fs, "links/topics/t-0/a", []byte("listed, and more"))))
	cut := &engine.Cut{Shards: []engine.CutShard{{Saved: saved, Files: []shard.File{{Name: "a", Size: 6}}}}}
	return func(send func(Chunk) error) error {
		return Send(fs, "links", cut, &Manifest{Taken: time.Unix(1e9, 0).UTC(), ClusterID: "c", NodeID: 1, Member: member}, send)
	}
}

const version1 = "4f4c4241434b555001a50174323030312d30392d30395430313a34363a34305a02616303010581a401a301070202036a746f" +
	"706963732f742d3002030301064573746174650681a3016c746f706963732f742d302f610206031a9bd6aca5841d0503"

func TestVersion1StaysReadable(t *testing.T) {
	fs := memfs.New()
	want, err := Store(fs, "b", source(t, false))
	check(t, err)
	data, _ := hex.DecodeString(version1)
	if got, err := decodeManifest("fixture", data); err != nil || !reflect.DeepEqual(got, want) {
		now, _ := want.encode()
		t.Fatalf("got %+v, %v; it is now written as %x", got, err, now)
	}
	data[len(manifestMagic)] = datadir.Format + 1
	if _, err := decodeManifest("fixture", reseal(data)); !errors.Is(err, fault.NewerFormat) {
		t.Errorf("a newer version gave %v", err)
	}
}

func reseal(data []byte) []byte {
	body := slices.Clone(data[:max(len(data)-crc32.Size, 0)])
	return binary.BigEndian.AppendUint32(body, crc32.Checksum(body, castagnoli))
}

func TestABackupWithAManifestIsWholeAfterAPowerCut(t *testing.T) {
	fs := memfs.New()
	whole := func(image *memfs.FS) bool {
		m, err := ReadManifest(image, "x/b")
		if errors.Is(err, fault.NotFound) {
			return false
		}
		check(t, err)
		check(t, m.Files[0].Read(image, "x/b", func([]byte) error { return nil }))
		return true
	}
	fs.SetHook(func(memfs.Step) error {
		for seed := range uint64(20) {
			whole(fs.Image(memfs.TearUnsynced, seed))
		}
		return nil
	})
	_, err := Store(fs, "x/b", source(t, false))
	if err != nil || !whole(fs.Image(memfs.DropUnsynced, 0)) {
		t.Fatalf("a finished backup is not durable: %v", err)
	}
}

func TestABadStreamLeavesNothing(t *testing.T) {
	for name, change := range map[string]func(*Chunk){
		"changed bytes":  func(c *Chunk) { c.Data[0]++ },
		"no manifest":    func(c *Chunk) { c.Name = "topics/t-0/a" },
		"parent":         func(c *Chunk) { c.Name = "../outside/a" },
		"hidden parent":  func(c *Chunk) { c.Name = "topics/../../a" },
		"absolute":       func(c *Chunk) { c.Name = "/outside/a" },
		"in the journal": func(c *Chunk) { c.Name = "journal/checkpoints" },
		"at the top":     func(c *Chunk) { c.Name = datadir.IdentityFile },
	} {
		fs := memfs.New()
		_, err := Store(fs, "b", func(send func(Chunk) error) error {
			return source(t, false)(func(c Chunk) error { change(&c); return send(c) })
		})
		top, _ := fs.List(".")
		if names, _ := fs.List("b"); err == nil || len(names) > 0 || len(top) != 1 {
			t.Errorf("%s: got %v, and %v and %v are left", name, err, top, names)
		}
	}
}

func TestNothingIsWrittenIntoADirectoryInUse(t *testing.T) {
	fs := memfs.New()
	_, err := Store(fs, "b", source(t, false))
	check(t, errors.Join(err, fs.MkdirAll("home"), vfs.WriteFile(fs, "home/notes", nil)))
	_, storing := Store(fs, "home", source(t, false))
	_, restoring := Restore(fs, "b", "home", nil)
	if names, _ := fs.List("home"); !errors.Is(storing, fault.AlreadyExists) || !errors.Is(restoring, fault.AlreadyExists) || len(names) != 1 {
		t.Errorf("got %v and %v, and it holds %v", storing, restoring, names)
	}
}

func TestOnlyARestoredMemberChangesItsClusterID(t *testing.T) {
	for _, member := range []bool{false, true} {
		fs := memfs.New()
		_, err := Store(fs, "b", source(t, member))
		check(t, err)
		_, err = Restore(fs, "b", "data", func(int64) error { return nil })
		check(t, err)
		if id, _, err := datadir.Read(fs, "data"); err != nil || id.Member || (id.ClusterID != "c") != member {
			t.Errorf("got %+v, %v", id, err)
		}
	}
}

func FuzzManifest(f *testing.F) {
	data, _ := hex.DecodeString(version1)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := decodeManifest("fuzz", reseal(data))
		if err == nil && slices.ContainsFunc(m.Files, func(f File) bool { return checkName(f.Name) != nil }) {
			t.Fatalf("it lets %+v through", m.Files)
		}
	})
}
