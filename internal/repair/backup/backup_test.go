package backup

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"maps"
	"path"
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

var saved = engine.Saved{Spec: shard.Spec{ID: 7, Kind: shard.KindPartition, Dir: "topics/t-0"}, Index: 3, Term: 1}

// fakeStore is a store of one shard.
type fakeStore struct {
	cluster string
	member  bool
	saved   engine.Saved
	files   map[string]string // by their names within the shard
}

func storeOf(files map[string]string) *fakeStore {
	return &fakeStore{cluster: "c", saved: saved, files: files}
}

func (s *fakeStore) Sum(_ context.Context, _ shard.ID, name string, size int64) (Sum, error) {
	data := []byte(s.files[path.Base(name)][:size])
	digest := sha256.Sum256(data)
	return Sum{Size: size, CRC: crc32.Checksum(data, castagnoli), SHA256: digest[:]}, nil
}

func (s *fakeStore) Read(_ context.Context, _ shard.ID, name string, offset, size int64) ([]byte, error) {
	return []byte(s.files[path.Base(name)][offset : offset+size]), nil
}

func (s *fakeStore) backUp(ctx context.Context, base *Base, send func(Chunk) error) error {
	one := engine.CutShard{Saved: s.saved}
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		one.Files = append(one.Files, shard.File{Name: name, Size: int64(len(s.files[name]))})
	}
	m := &Manifest{Taken: time.Unix(1e9, 0).UTC(), ClusterID: s.cluster, NodeID: 1, Member: s.member}
	return Send(ctx, s, &engine.Cut{Shards: []engine.CutShard{one}}, m, base, send)
}

func source(member bool) Source {
	s := storeOf(map[string]string{"a": "listed"})
	s.member = member
	return s.backUp
}

// contents returns the files of the backup in dir, which must be whole, or nil if there is none.
func contents(t *testing.T, fs vfs.FS, dir string) map[string]string {
	t.Helper()
	m, view, err := Open(fs, dir)
	if errors.Is(err, fault.NotFound) {
		return nil
	}
	check(t, err)
	files := map[string]string{}
	for _, f := range m.Files {
		check(t, f.Read(view, dir, func(data []byte) error {
			files[path.Base(f.Name)] += string(data)
			return nil
		}))
	}
	return files
}

const version1 = "4f4c4241434b555001a50174323030312d30392d30395430313a34363a34305a02616303010581a401a301070202036a746f" +
	"706963732f742d3002030301064573746174650681a3016c746f706963732f742d302f610206031a9bd6aca5841d0503"

func TestVersion1StaysReadable(t *testing.T) {
	fs := memfs.New()
	s := storeOf(map[string]string{"a": "listed"})
	s.saved.State = []byte("state")
	want, err := Store(t.Context(), fs, "b", s.backUp)
	check(t, err)
	data, _ := hex.DecodeString(version1)
	if got, err := decodeManifest("fixture", data); err != nil || !reflect.DeepEqual(got, want.Manifest) {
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
	fs.SetHook(func(memfs.Step) error {
		for seed := range uint64(20) {
			contents(t, fs.Image(memfs.TearUnsynced, seed), "x/b")
		}
		return nil
	})
	_, err := Store(t.Context(), fs, "x/b", source(false))
	if err != nil || contents(t, fs.Image(memfs.DropUnsynced, 0), "x/b") == nil {
		t.Fatalf("a finished backup is not durable: %v", err)
	}
}

func TestABadStreamLeavesNothing(t *testing.T) {
	for name, change := range map[string]func(*Chunk){
		"changed bytes":  func(c *Chunk) { c.Data[0]++ },
		"no manifest":    func(c *Chunk) { c.Name = "topics/t-0/a" },
		"kept bytes":     func(c *Chunk) { c.Kept = 1 },
		"staged":         func(c *Chunk) { c.Name = "topics/t-0/a" + stagedSuffix },
		"parent":         func(c *Chunk) { c.Name = "../outside/a" },
		"hidden parent":  func(c *Chunk) { c.Name = "topics/../../a" },
		"absolute":       func(c *Chunk) { c.Name = "/outside/a" },
		"in the journal": func(c *Chunk) { c.Name = "journal/checkpoints" },
		"at the top":     func(c *Chunk) { c.Name = datadir.IdentityFile },
	} {
		fs := memfs.New()
		_, err := Store(t.Context(), fs, "b", func(ctx context.Context, base *Base, send func(Chunk) error) error {
			return source(false)(ctx, base, func(c Chunk) error { change(&c); return send(c) })
		})
		top, _ := fs.List(".")
		if names, _ := fs.List("b"); err == nil || !slices.Equal(names, []string{datadir.LockFile}) || len(top) != 1 {
			t.Errorf("%s: got %v, and %v and %v are left", name, err, top, names)
		}
	}
}

func TestNothingIsWrittenIntoADirectoryInUse(t *testing.T) {
	fs := memfs.New()
	_, err := Store(t.Context(), fs, "b", source(false))
	check(t, errors.Join(err, fs.MkdirAll("home"), vfs.WriteFile(fs, "home/notes", nil)))
	_, storing := Store(t.Context(), fs, "home", source(false))
	_, restoring := Restore(fs, "b", "home", nil)
	if names, _ := fs.List("home"); !errors.Is(storing, fault.AlreadyExists) || !errors.Is(restoring, fault.AlreadyExists) || len(names) != 1 {
		t.Errorf("got %v and %v, and it holds %v", storing, restoring, names)
	}
}

func TestOnlyARestoredMemberChangesItsClusterID(t *testing.T) {
	for _, member := range []bool{false, true} {
		fs := memfs.New()
		_, err := Store(t.Context(), fs, "b", source(member))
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
