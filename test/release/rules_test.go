package release

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

func TestNewRulesWaitForAReadOnlyNodeAndThenKeepOlderNodesOut(t *testing.T) {
	s := newSite(t, time.Now(), map[int32]string{1: "one", 2: "two", 3: "three"})
	configs := []membership.Config{
		s.memberConfig(t.TempDir(), 1), s.memberConfig(t.TempDir(), 2), s.memberConfig(t.TempDir(), 3), s.joinerConfig(t.TempDir(), 4, "four", "one"),
	}
	configs[3].ReadOnly = true
	open := func(cfg membership.Config, rules uint16) (*node, error) {
		cfg.Rules = rules
		return s.open(cfg.Dir, membership.New(cfg))
	}
	var nodes []*node
	for _, cfg := range configs {
		nodes = append(nodes, must(open(cfg, shard.Rules1)))
	}
	awaitRules(t, shard.Rules1, nodes...)
	restart := func(i int, rules uint16) {
		nodes[i].stop()
		nodes[i] = must(open(configs[i], rules))
		eventually(t, nodes[i].ready)
	}

	for i := range 3 {
		restart(i, shard.Rules2)
	}
	nodes[3].stop()
	time.Sleep(500 * time.Millisecond) // Ten turns of the controller, none of which may raise the rules.
	for _, n := range nodes[:3] {
		id, _, err := datadir.Read(vfs.OS(), n.Dir())
		check(err)
		expect(t, "the rules and the format", []uint16{n.Driver().Rules(), id.Format}, []uint16{shard.Rules1, 0})
	}
	restart(0, shard.Rules1)
	restart(0, shard.Rules2)
	restart(3, shard.Rules2)
	awaitRules(t, shard.Rules2, nodes...)

	nodes[3].stop()
	for _, cfg := range []membership.Config{configs[3], s.joinerConfig(t.TempDir(), 5, "five", "one")} {
		if _, err := open(cfg, shard.Rules1); !errors.Is(err, fault.NewerFormat) || !strings.Contains(err.Error(), "upgrade oncelog") {
			t.Errorf("older node %d started with %v", cfg.NodeID, err)
		}
	}
}
