package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/oncelogtest"
)

func slaitRecord(ns int64, payload string) string {
	header := binary.LittleEndian.AppendUint64(nil, uint64(ns))
	return string(binary.LittleEndian.AppendUint32(header, uint32(len(payload)))) + payload
}

func TestSlaitRoundTrip(t *testing.T) {
	// None of these defaults may touch an import.
	c := newCLI(t, oncelogtest.WithSettings(map[string]string{"num.partitions": "3", "message.timestamp.order": "ascending", "log.cleanup.policy": "compact"}))
	const at, name = 1_700_000_000_000_000_001, "bars/AAA/01700000000000000001.log"
	whole := slaitRecord(at, "\xff\n") + slaitRecord(at, "\xff\n") + slaitRecord(at-5, "") + slaitRecord(at+7, strings.Repeat("x", 2<<20))
	last := slaitRecord(at+9, "late")
	file := c.file(name, whole+last[:13])
	dir := strings.TrimSuffix(file, filepath.FromSlash(name))

	c.ok("import", "slait", dir)
	c.said("is torn: the 13 bytes")
	c.said("bars: stored 4 records, 0 duplicates")
	c.ok("import", "slait", dir)
	c.said("bars: stored 0 records, 4 duplicates")
	if err := os.WriteFile(file, []byte(whole+last), 0o600); err != nil {
		t.Fatal(err)
	}
	c.prints(`{"topics":[{"topic":"bars","stored":1,"duplicates":4,"torn":[]}]}`+"\n", "import", "slait", dir, "--json")
	mentions(t, c.ok("consume", "bars", "--json", "--last", "1"), `"time":"2023-11-14T22:13:20.00000001Z","key":"AAA","value":"late"`)

	out := t.TempDir()
	c.ok("export", "slait", out)
	if got, err := os.ReadFile(filepath.Join(out, name)); err != nil || string(got) != whole+last {
		t.Errorf("exported %d bytes, %v", len(got), err)
	}
	c.fails(exitFailure, "exists already", "export", "slait", out)
	c.fails(exitFailure, "TOPIC/PARTITION", "import", "slait", filepath.Join(dir, "bars"))

	c.ok("topic", "alter", "bars", "--set", "dedup.window.ms=0")
	c.fails(exitFailure, "dedup.window.ms=0", "import", "slait", dir)
}

func TestExportLeavesNothingOfATopicThatItCannotWrite(t *testing.T) {
	c, out := newCLI(t), t.TempDir()
	c.stdin = `{"k":"fine"}` + "\n" + `{"k":"../outside"}`
	c.ok("produce", "t", "--key", "k")
	c.fails(exitFailure, `offset 1: the key "../outside"`, "export", "slait", out, "--topic", "t")
	if left, err := os.ReadDir(out); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}
