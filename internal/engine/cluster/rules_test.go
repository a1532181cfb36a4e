package cluster_test

import (
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

var (
	laterCommand = shard.Define[shard.None, shard.None](0x7e01, shard.ModeCommand, "test.LaterCommand").Since(shard.Rules2)
	laterQuery   = shard.Define[shard.None, shard.None](0x7e02, shard.ModeQuery, "test.LaterQuery").Since(shard.Rules2)
)

// releases keeps the version that each node runs, and the one that its directory has recorded.
type releases struct{ runs, recorded [5]uint16 }

func (v *releases) tune(c *cluster.Config) {
	id := c.NodeID
	c.Rules, c.RulesInForce = max(v.runs[id], shard.Rules1), v.recorded[id]
	c.RecordRules = func(rules uint16) error {
		v.recorded[id] = rules
		return nil
	}
}

func (v *releases) restart(r *rig, id shard.NodeID, rules uint16) {
	r.kill(id, memfs.KeepUnsynced)
	v.runs[id] = rules
	r.start(id)
	time.Sleep(10 * time.Second)
}

// offerRules does for shard 2 what the controller does for the metadata.
func (r *rig) offerRules() bool {
	leader := r.nodes[r.nodes[1].Leader(2).Node]
	return leader.OfferRules(2, leader.Replica(2).Status().Applied, r.ids())
}

func (r *rig) wantRules(id shard.ID, want uint16) {
	r.t.Helper()
	added, err := r.try(1, id, "x")
	if must(r.t, err); added.Rules != want {
		r.t.Fatalf("an entry of shard %d has rules %d, want %d", id, added.Rules, want)
	}
}

func TestNewerRulesWaitForEveryMember(t *testing.T) {
	var v releases
	simulate(t, 4, v.tune, func(r *rig) {
		r.place(2, three)
		r.place(3, three)
		for _, id := range three {
			v.restart(r, id, shard.Rules2)
			r.offerRules()
			r.wantRules(2, shard.Rules1)
		}
		for _, op := range []shard.Op{laterCommand, laterQuery} {
			for _, from := range (nodes{1, 4}) {
				_, err := r.nodes[from].Send(ctx, 2, op, new(shard.None))
				if wantErr(r.t, err, fault.Unsupported); !strings.Contains(err.Error(), "until every node has been upgraded") {
					r.t.Fatal(err)
				}
			}
		}

		// A node that was upgraded and is down may come back rolled back.
		v.restart(r, 4, shard.Rules2)
		r.kill(4, memfs.KeepUnsynced)
		time.Sleep(10 * time.Second)
		r.offerRules()
		r.wantRules(2, shard.Rules1)

		v.restart(r, 4, shard.Rules2)
		leader := r.nodes[r.nodes[1].Leader(2).Node]
		if leader.OfferRules(2, leader.Replica(2).Status().Applied-1, r.ids()) {
			r.t.Fatal("the rules were offered on a list of members that may be out of date")
		}
		r.offerRules()
		r.wantRules(2, shard.Rules2)
		r.wantRules(3, shard.Rules2) // It slept through the upgrade.
	})
}

func TestTheRulesInForceSurviveRestartsAndTurnOlderNodesAway(t *testing.T) {
	v := releases{runs: [5]uint16{1: 2, 2: 2, 3: 2}}
	simulate(t, 3, v.tune, func(r *rig) {
		r.place(2, three)
		r.place(3, three)
		time.Sleep(10 * time.Second)
		r.offerRules()
		r.wantRules(2, shard.Rules2)
		time.Sleep(time.Second)
		for _, id := range three {
			r.kill(id, memfs.KeepUnsynced)
		}
		for _, id := range (nodes{1, 2}) {
			if r.start(id); r.nodes[id].Rules() != shard.Rules2 {
				r.t.Fatalf("node %d restarted on version %d", id, r.nodes[id].Rules())
			}
		}
		time.Sleep(10 * time.Second)
		r.wantRules(3, shard.Rules2)

		older := r.nodes[3].cfg
		older.FS, older.Listener, older.Rules, older.RulesInForce = r.nodes[3].fs, r.net.Listen(host(3)), shard.Rules1, v.recorded[3]
		_, err := cluster.Open(older)
		wantErr(r.t, err, fault.NewerFormat)

		r.nodes[3].fs, v.recorded[3] = memfs.New(), 0
		if v.restart(r, 3, shard.Rules1); r.nodes[1].Alive(3) || r.nodes[3].Replica(2) != nil {
			r.t.Fatal("an older node with an empty disk was let in")
		}
	})
}
