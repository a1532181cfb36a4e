package verify_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// Two producers with one ID would have each other's writes taken for retries.
func TestARepairedJournalGivesNoProducerIDAgain(t *testing.T) {
	fs := memfs.New()
	b := must(open(fs, "data", nil))
	given := must(b.NewProducerID(t.Context()))
	killed := fs.Image(memfs.KeepUnsynced, 0)
	check(b.Close())
	for _, name := range must(killed.List("data/journal")) {
		if strings.HasSuffix(name, ".wal") {
			check(killed.Remove(filepath.Join("data/journal", name)))
		}
	}
	if report := must(verify.Run(killed, "data", verify.Options{Repair: true})); !report.Repaired {
		t.Fatalf("got %+v", report)
	}
	b = must(open(killed, "data", nil))
	defer b.Close()
	if next := must(b.NewProducerID(t.Context())); next <= given {
		t.Errorf("ID %d was given before the repair, and %d after it", given, next)
	}
}
