package slait

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/model/record"
)

func frame(ns int64, payload string) string {
	b := binary.LittleEndian.AppendUint64(nil, uint64(ns))
	return string(binary.LittleEndian.AppendUint32(b, uint32(len(payload)))) + payload
}

func writeFiles(t testing.TB, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func readAll(t testing.TB, dir string) (records, ids []string, tears []Tear) {
	topics, err := List(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, topic := range topics {
		for _, p := range topic.Partitions {
			torn, err := p.Read(func(r *record.Record) error {
				records = append(records, fmt.Sprintf("%s/%s %d %s", topic.Name, r.Key, r.Time.UnixNano(), r.Value))
				ids = append(ids, r.ID)
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
			tears = append(tears, torn...)
		}
	}
	return records, ids, tears
}

func TestReadReportsTearsAndGoesOn(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"t/a/00000000000000000005.log": frame(5, "x") + frame(5, "x") + frame(7, "torn")[:14],
		"t/a/00000000000000000008.log": "",
		"t/a/00000000000000000009.log": frame(9, "") + frame(5, "x") + "\x01",
		"t/b/notes.txt":                "not a log",
	})
	records, ids, tears := readAll(t, dir)
	if want := []string{"t/a 5 x", "t/a 5 x", "t/a 9 ", "t/a 5 x"}; !slices.Equal(records, want) {
		t.Errorf("got %q", records)
	}
	if len(tears) != 2 || tears[0].Pos != 26 || tears[0].Bytes != 14 || tears[1].Bytes != 1 {
		t.Errorf("got %+v", tears)
	}
	if slices.Sort(ids); len(slices.Compact(ids)) != len(records) {
		t.Errorf("equal records share an ID: %q", ids)
	}
}

func TestListRefusesTheWrongDepth(t *testing.T) {
	dir := writeFiles(t, map[string]string{"data/t/a/00000000000000000005.log": frame(5, "x")})
	for _, wrong := range []string{"", "data/t", "data/t/a"} {
		if _, err := List(filepath.Join(dir, wrong)); err == nil || !strings.Contains(err.Error(), "TOPIC/PARTITION") {
			t.Errorf("%q gave %v", wrong, err)
		}
	}
}

func TestWriteKeepsOrderAndIDsWhateverTheFileSize(t *testing.T) {
	times := []int64{-3, -2, 5, 5, 4, 6, 1, 7}
	var firstIDs []string
	for _, size := range []int64{1, fileBytes} {
		dir := t.TempDir()
		w, err := NewWriter(dir, "t")
		if err != nil {
			t.Fatal(err)
		}
		w.fileBytes = size
		var want []string
		for i, ns := range times {
			want = append(want, fmt.Sprintf("t/k %d %d", ns, i))
			if err := w.Write(&record.Record{Key: []byte("k"), Time: time.Unix(0, ns), Value: fmt.Append(nil, i)}); err != nil {
				t.Fatal(err)
			}
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
		got, ids, _ := readAll(t, dir)
		if !slices.Equal(got, want) || (firstIDs != nil && !slices.Equal(ids, firstIDs)) {
			t.Errorf("files of %d bytes gave %q with IDs %q", size, got, ids)
		}
		firstIDs = ids
		if _, err := NewWriter(dir, "t"); err == nil {
			t.Error("an export was overwritten")
		}
	}
}

func TestKeysStayInsideTheDirectory(t *testing.T) {
	w, err := NewWriter(t.TempDir(), "t")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{"", ".", "..", "../x", "a/b", "a\x00", strings.Repeat("k", 256)} {
		if err := w.Write(&record.Record{Key: []byte(key), Time: time.Unix(1, 0)}); err == nil || !strings.Contains(err.Error(), "directory's name") {
			t.Errorf("the key %q gave %v", key, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(frame(1, "abc") + "x"))
	f.Fuzz(func(t *testing.T, data []byte) {
		p := Partition{Name: "p", Files: []string{filepath.Join(writeFiles(t, map[string]string{"1.log": string(data)}), "1.log")}}
		var again string
		tears, err := p.Read(func(r *record.Record) error {
			again += frame(r.Time.UnixNano(), string(r.Value))
			return nil
		})
		for _, tear := range tears {
			again += string(data[tear.Pos:])
		}
		if err != nil || again != string(data) {
			t.Fatalf("read %q as %q, %v", data, again, err)
		}
	})
}
