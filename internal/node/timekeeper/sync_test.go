package timekeeper

import (
	"bytes"
	"testing"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// Entries bear times from after a jump as soon as Update returns. Without the jump in the
// history, a restart would misjudge their ages.
func TestAJumpNeedsBothSyncsToOutlastAPowerCut(t *testing.T) {
	kept := func(skip string) (bool, []string) {
		cfg, clock := newConfig(false)
		fsys := cfg.FS.(*memfs.FS)
		k := start(cfg)
		fsys.RecordSyncSites()
		fsys.SkipSync(skip)
		clock.Step(8 * day)
		if err := k.Update(); err != nil {
			t.Fatal(err)
		}
		saved, err := vfs.ReadFile(fsys, File)
		if err != nil {
			t.Fatal(err)
		}
		if h, err := decode(saved); err != nil || len(h.Spans) != 2 {
			t.Fatalf("the history after a jump is %+v, %v", h, err)
		}
		left, err := vfs.ReadFile(fsys.Image(memfs.DropUnsynced, 0), File)
		return err == nil && bytes.Equal(left, saved), fsys.SyncSites()
	}
	ok, sites := kept("")
	if !ok || len(sites) != 2 {
		t.Fatalf("kept: %t, with the syncs %q", ok, sites)
	}
	for _, site := range sites {
		if ok, _ := kept(site); ok {
			t.Errorf("the sync at %s is not needed", site)
		}
	}
}
