package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/storage/txnindex"
)

func newCompactedCLI(t *testing.T) *cli {
	c := newCLI(t)
	c.ok("topic", "create", "people", "--set", "cleanup.policy=compact")
	c.stdin = `{"k":"a","v":1}` + "\n" + `{"k":"b","v":1}` + "\n" + `{"k":"a","v":2}` + "\n"
	c.ok("produce", "people", "--format", "jsonl", "--key", "k")
	return c
}

func TestTopicCleanAndErase(t *testing.T) {
	c := newCompactedCLI(t)
	mentions(t, c.ok("topic", "erase", "people", "--key", "a", "--dry-run"), "0 2 -")
	c.ok("topic", "clean", "people", "--dry-run")
	c.said("nothing was changed")
	mentions(t, c.ok("topic", "clean", "people", "--json"), `"records_removed":1`)
	c.prints(`{"k":"b","v":1}`+"\n"+`{"k":"a","v":2}`+"\n", "consume", "people")
	mentions(t, c.ok("topic", "erase", "people", "--key", "a"), "0 1 3")
	c.said("erased 1 value")
	if out := c.ok("consume", "people"); strings.Contains(out, `"a"`) {
		t.Errorf("the topic still has %s", out)
	}

	c.fails(exitUsage, "key", "topic", "erase", "people")
	c.fails(exitFailure, "nobody", "topic", "clean", "nobody")
	c.ok("topic", "create", "plain")
	c.fails(exitFailure, "not compacted", "topic", "erase", "plain", "--key", "a")
}

func TestBackupRestoreVerifyAndRepair(t *testing.T) {
	c := newCompactedCLI(t)
	backup, data := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "data")
	mentions(t, c.ok("backup", backup, "--json"), `"files":1`)
	mentions(t, c.ok("backup", backup, "--json"), `"files":1`, `"copied_bytes":0`)
	c.fails(exitFailure, "is not empty", "backup", filepath.Dir(backup))
	c.ok("verify", "--data", backup)
	c.fails(exitUsage, "--data", "restore", backup)
	c.fails(exitFailure, "not a backup", "restore", t.TempDir(), "--data", data)
	c.ok("restore", backup, "--data", data)
	c.ok("verify", "--data", data)
	c.said("no damage")

	segment := filepath.Join(data, "topics", "people-0", "00000000000000000000.log")
	mentions(t, c.ok("dump", segment), "batch position=0", "record offset=2", `key="b"`)
	content, err := os.ReadFile(segment)
	if err == nil {
		err = os.WriteFile(segment, bytes.Replace(content, []byte(`"v":2`), []byte(`"v":3`), 1), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	c.fails(exitFailure, segment+" is damaged at byte", "dump", segment)
	for _, flags := range [][]string{nil, {"--repair", "--dry-run"}} {
		status, out := c.run(append([]string{"verify", "--data", data}, flags...)...)
		if mentions(t, out, segment+" is damaged", "a repair loses the records at offsets", "to 2"); status != exitFailure {
			t.Fatalf("verify %v exited %d", flags, status)
		}
	}
	mentions(t, c.ok("verify", "--data", data, "--repair"), "lost: the records at offsets", "set aside in")
	mentions(t, c.ok("verify", "--data", data, "--json"), `"findings":[]`)
}

func TestDumpPrintsMarkersIndexesAndAnyBytes(t *testing.T) {
	c := &cli{t: t}
	data := batch.Build(nil, []record.Record{{Key: []byte("\x1b[2J\xff"), Headers: []record.Header{{Key: "h", Value: []byte("v")}}}}, batch.Options{})
	segment := c.file("0.log", string(batch.BuildMarker(data, batch.Marker{ProducerID: 7, Commit: true})))
	mentions(t, c.ok("dump", segment), `key="\x1b[2J\xff" value=null`, `header offset=0 key="h" value="v"`, "producer=7", "marker offset=0 commit=true")
	mentions(t, c.ok("dump", segment, "--json"), `"key_base64":"G1sySv8="`, `"value":null`)

	entry := string(txnindex.Entry{ProducerID: 7, FirstOffset: 1, LastOffset: 2, LastStableOffset: 3}.Append(nil))
	c.prints("aborted producer=7 first_offset=1 last_offset=2 last_stable_offset=3\n", "dump", c.file("0.txnindex", entry))
	c.fails(exitFailure, "damaged at byte 34", "dump", c.file("0.txnindex", entry+"x"))
	mentions(t, c.ok("dump", "../../internal/storage/segment/testdata/v1/00000000000000000000.seek"), "mark offset=")
	c.fails(exitUsage, "not a .log", "dump", "notes.txt")
}
