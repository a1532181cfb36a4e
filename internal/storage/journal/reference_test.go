package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

var (
	wholeRecord  = Record{Kind: KindCommand, Shard: 7, Term: 1, Index: 3, Data: []byte("whole")}
	stagedRecord = Record{Kind: KindCommand, Shard: 7, Term: 1, Index: 2, Data: []byte("head"), Omitted: 1000, Reference: []byte("in a segment")}
)

// writeStaged writes a frame with a staged record and a whole one, and a checkpoint whose tail is staged.
func writeStaged(t *testing.T, dir string) {
	j, err := Open(vfs.OS(), dir, Options{FileBytesMax: 1 << 16, SyncNever: true})
	must(t, err)
	must(t, j.Save(Change{Put, Checkpoint{Shard: 8, Tail: AppendRecord(nil, stagedRecord)}}))
	var b Batch
	b.Add(Record{Kind: KindCommand, Shard: 7, Term: 1, Index: 2, Data: stagedRecord.Data}, make([]byte, stagedRecord.Omitted))
	b.Add(wholeRecord)
	b.SetStaged([]Staged{{Omitted: stagedRecord.Omitted, Reference: stagedRecord.Reference}})
	must(t, j.Write(&b))
	put(t, j, "next")
	must(t, j.Mark())
	must(t, j.Close())
}

func TestTheFixtureOfVersion2IsReadable(t *testing.T) {
	dir := filepath.Join("testdata", "v2")
	if *update {
		must(t, os.RemoveAll(dir))
		writeStaged(t, dir)
	}
	got := map[Pos]Record{}
	report, err := Inspect(vfs.OS(), dir, func(pos Pos, r Record) error {
		r.Data, r.Reference = bytes.Clone(r.Data), bytes.Clone(r.Reference)
		got[pos] = r
		return nil
	})
	must(t, err)
	want := map[Pos]Record{0: stagedRecord, 1033: wholeRecord, 1067: {Kind: KindCommand, Shard: 7, Term: 1, Index: 2, Data: []byte("next")}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v", got)
	}
	if want := []Reference{{Shard: 7, End: 1033, Data: stagedRecord.Reference}}; !reflect.DeepEqual(report.References, want) {
		t.Errorf("the references are %+v", report.References)
	}
	if tail, _, err := NextRecord(report.Checkpoints[0].Tail); err != nil || !reflect.DeepEqual(tail, stagedRecord) {
		t.Errorf("the tail is %+v, %v", tail, err)
	}
	files, err := listFiles(vfs.OS(), filepath.Join(dir, DirName))
	must(t, err)
	if data, err := os.ReadFile(files[0].path); err != nil || le.Uint16(data[4:]) != 2 {
		t.Errorf("the first frame is not of version 2: %v", err)
	}
}

// FuzzRecords checks that whatever decodes, staged or not, encodes to the same bytes.
func FuzzRecords(f *testing.F) {
	f.Add(AppendRecord(AppendRecord(nil, stagedRecord), wholeRecord))
	f.Fuzz(func(t *testing.T, records []byte) {
		var again []byte
		var end Pos
		err := EachRecord(0, records, func(pos Pos, r Record) error {
			again, end = AppendRecord(again, r), pos+r.Span()
			return nil
		})
		if !bytes.HasPrefix(records, again) || (err == nil) != (len(again) == len(records)) {
			t.Fatalf("encoded %x, %v", again, err)
		}
		if got := (frame{staged: true, payload: records}).end(); got != end {
			t.Fatalf("the frame ends at %d, and its records at %d", got, end)
		}
	})
}
