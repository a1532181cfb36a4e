package datadir

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
)

var example = Identity{ClusterID: "b25jZWxvZy1leGFtcGxlLQ", NodeID: 1}

func TestTheManualShowsTheStoredBytes(t *testing.T) {
	page, err := os.ReadFile("../../../docs/format/directory.md")
	if err != nil || !bytes.Contains(page, encode(example)) {
		t.Fatalf("the page (%v) lacks:\n%s", err, encode(example))
	}
}

func TestEveryFlippedBitIsRefused(t *testing.T) {
	good := encode(example)
	for bit := range 8 * len(good) {
		bad := bytes.Clone(good)
		bad[bit/8] ^= 1 << (bit % 8)
		if id, err := decode("identity", bad); err == nil {
			t.Fatalf("with bit %d flipped it reads as %+v", bit, id)
		}
	}
}

func TestNewerFormatIsRefusedByName(t *testing.T) {
	_, err := decode("d/identity", []byte("oncelog format 7\nanything at all"))
	if !errors.Is(err, fault.NewerFormat) || !strings.Contains(err.Error(), "format version 7") {
		t.Fatalf("got %v", err)
	}
}

func TestDataWithoutIdentityIsNotTakenOver(t *testing.T) {
	dir := t.TempDir()
	if _, found, err := Read(vfs.OS(), dir); found || err != nil {
		t.Fatalf("an empty directory: %v, %v", found, err)
	}
	if err := os.Mkdir(filepath.Join(dir, "topics"), 0o755); err != nil {
		t.Fatal(err)
	}
	if _, _, err := Read(vfs.OS(), dir); !errors.Is(err, fault.Damaged) {
		t.Fatalf("got %v", err)
	}
}

func FuzzIdentity(f *testing.F) {
	f.Add(encode(example))
	f.Fuzz(func(t *testing.T, data []byte) {
		if id, err := decode("identity", data); err == nil && !bytes.Equal(encode(id), data) {
			t.Fatalf("%q reads as %+v", data, id)
		}
	})
}
