package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/engine/cluster"
	"github.com/oncelog/oncelog/internal/engine/single"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var three = nodes{1, 2, 3}

func TestAnyNodeTakesAWriteAndAllReplicasHaveIt(t *testing.T) {
	simulate(t, 4, nil, func(r *rig) {
		began := time.Now()
		r.place(2, three)
		r.add(1, 2, "a")
		if took := time.Since(began); took > 500*time.Millisecond {
			r.t.Errorf("a new shard took %v to accept a write", took)
		}
		r.add(2, 2, "b")
		r.add(4, 2, "c")
		_, err := r.try(4, 2, "")
		wantErr(r.t, err, fault.InvalidRecord)
		_, err = r.try(4, 9, "x")
		wantErr(r.t, err, fault.UnknownShard)
		got, err := shardtest.Lines.Call(ctx, r.nodes[4], 2, &shard.None{})
		if must(r.t, err); len(*got) != 3 {
			r.t.Fatalf("read %q", *got)
		}
		r.wantEverywhere(2, "a", "b", "c")
		for _, id := range r.ids() {
			r.kill(id, memfs.DropUnsynced)
		}
		for _, id := range r.ids() {
			r.start(id)
		}
		r.wantEverywhere(2, "a", "b", "c")
	})
}

func TestWritesResumeSoonAfterALeaderIsLost(t *testing.T) {
	for name, c := range map[string]struct {
		lose   func(*rig) (undo func())
		within time.Duration
	}{
		"killed":   {func(r *rig) func() { r.kill(1, memfs.TearUnsynced); return func() { r.start(1) } }, 500 * time.Millisecond},
		"isolated": {func(r *rig) func() { r.isolate(1); return r.net.Heal }, 1600 * time.Millisecond},
		"deaf": {func(r *rig) func() {
			r.net.Cut(host(2), host(1))
			r.net.Cut(host(3), host(1))
			return r.net.Heal
		}, 5 * time.Second},
		"stalled": {func(r *rig) func() {
			release := make(chan struct{})
			r.nodes[1].fs.SetHook(func(memfs.Step) error { <-release; return nil })
			go r.try(1, 2, "") //nolint:errcheck // It is refused in the end.
			return func() { close(release) }
		}, 6 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, nil, func(r *rig) {
				r.place(2, three)
				r.add(1, 2, "before")
				time.Sleep(5 * time.Second)
				undo := c.lose(r)
				if took := r.eventually("another node led", func() bool { return r.nodes[2].Leader(2).Node > 1 }); took > c.within {
					r.t.Errorf("failover took %v", took)
				}
				r.add(2, 2, "after")
				undo()
				r.wantEverywhere(2, "before", "after")
			})
		})
	}
}

func TestAMinorityNeitherWritesNorReads(t *testing.T) {
	simulate(t, 3, nil, func(r *rig) {
		r.place(2, three)
		r.add(1, 2, "a")
		r.isolate(1)
		_, err := shardtest.Lines.Call(ctx, r.nodes[1], 2, &shard.None{})
		wantErr(r.t, err, fault.NoLeader)
		_, err = r.try(1, 2, "b")
		wantErr(r.t, err, fault.NoLeader)
		r.net.Heal()
		r.wantEverywhere(2, "a")

		r.isolate(1)
		_, err = r.try(1, 2, "lost")
		wantErr(r.t, err, fault.OutcomeUnknown)
		must(r.t, r.nodes[1].Checkpoint(ctx))
		r.kill(1, memfs.DropUnsynced)
		r.net.Heal()
		r.add(2, 2, "c")
		r.start(1)
		r.wantEverywhere(2, "a", "c")
	})
}

func TestIdleGroupsSendNothing(t *testing.T) {
	simulate(t, 3, nil, func(r *rig) {
		for id := range shard.ID(300) {
			r.plan(id+2, slices.Concat(three[id%3:], three[:id%3]))
		}
		r.publish()
		time.Sleep(5 * time.Second)
		before := r.net.Bytes()
		time.Sleep(10 * time.Second)
		if s, sent := r.nodes[1].Stats(), r.net.Bytes()-before; s.Asleep != 300 || s.Leading != 100 || s.LogBytes != 0 || sent > 10_000 {
			r.t.Fatalf("sent %d bytes: %+v", sent, s)
		}
		r.kill(3, memfs.KeepUnsynced)
		time.Sleep(5 * time.Second)
		if s := r.nodes[1].Stats(); s.Asleep != 300 || s.Leaderless != 0 || s.UnderReplicated != s.Leading || s.Leading < 120 || s.Leading > 180 {
			r.t.Fatalf("with a node down: %+v", s)
		}
	})
}

func TestALaggingReplicaTakesOnlyWhatItLacks(t *testing.T) {
	simulate(t, 3, nil, func(r *rig) {
		r.place(2, three)
		first := r.flood(1, 2)
		r.kill(3, memfs.TearUnsynced)
		second := r.flood(1, 2)
		r.start(3)
		r.wantEverywhere(2, slices.Concat(first, second)...)
		if sent, got := r.nodes[1].Stats(), r.nodes[3].Stats(); got.DeltasInstalled != 1 || sent.SnapshotBytesSent > 110_000 {
			r.t.Fatalf("sent %d bytes in %d deltas", sent.SnapshotBytesSent, got.DeltasInstalled)
		}
	})
}

func TestAPowerCutAtAnyStepOfASnapshotLeavesAWholeReplica(t *testing.T) {
	simulate(t, 3, nil, func(r *rig) {
		r.place(2, three)
		r.add(1, 2, "first")
		r.wantEverywhere(2, "first")
		r.kill(3, memfs.KeepUnsynced)
		want := append([]string{"first"}, r.flood(1, 2)...)
		r.isolate(3)
		r.start(3)
		images, fs := make(chan *memfs.FS, 1000), r.nodes[3].fs
		fs.SetHook(func(s memfs.Step) error {
			if s.Op.Mutates() {
				images <- fs.Image(memfs.Loss(s.N%2), uint64(s.N))
			}
			return nil
		})
		r.net.Heal()
		r.wantEverywhere(2, want...)
		fs.SetHook(nil)
		images <- fs.Image(memfs.DropUnsynced, 0)
		r.isolate(3)
		for installed := false; len(images) > 0; {
			r.kill(3, memfs.KeepUnsynced)
			r.nodes[3].fs = <-images
			r.start(3)
			must(r.t, r.nodes[3].Replica(2).Status().Err)
			got := r.local(3, 2)
			if installed = installed || len(got) > 1; !slices.Equal(got, want[:len(got)]) || len(images) == 0 && !installed {
				r.t.Fatalf("a crash left %d lines", len(got))
			}
		}
	})
}

func TestAShardMovesWhileItIsWritten(t *testing.T) {
	simulate(t, 6, nil, func(r *rig) {
		r.place(2, three)
		want := r.flood(1, 2)
		for _, plan := range []nodes{{4, 5, 6}, {1}, {3, 2, 1}} {
			r.place(2, plan)
			r.eventually("the move ended", func() bool {
				want = append(want, fmt.Sprint(len(want)))
				r.add(2, 2, want[len(want)-1])
				return r.settled(2)
			})
			r.wantEverywhere(2, want...)
		}
		if exists, _ := vfs.Exists(r.nodes[4].fs, "data/lists/2"); exists {
			r.t.Fatal("a replica that moved away left its files")
		}
	})
}

func TestALearnerFollowsAndNeverVotes(t *testing.T) {
	simulate(t, 3, nil, func(r *rig) {
		r.place(2, nodes{1, 2}, 3)
		r.add(3, 2, "a")
		r.wantEverywhere(2, "a")
		r.kill(2, memfs.KeepUnsynced)
		time.Sleep(5 * time.Second)
		_, err := r.try(3, 2, "b")
		wantErr(r.t, err, fault.NoLeader)
	})
}

func TestAWipedOrDamagedReplicaIsRebuiltAndNeverVotesMeanwhile(t *testing.T) {
	for name, spoil := range map[string]func(*node) error{
		"wiped":   func(n *node) error { n.fs = memfs.New(); return nil },
		"damaged": func(n *node) error { return vfs.WriteFile(n.fs, "data/lists/2/"+shardtest.ListFile, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, nil, func(r *rig) {
				r.place(2, three)
				r.add(1, 2, "a")
				r.wantEverywhere(2, "a")
				r.kill(3, memfs.KeepUnsynced)
				r.add(1, 2, "only 1 and 2 have this")
				must(r.t, r.nodes[2].Checkpoint(ctx))
				r.kill(1, memfs.KeepUnsynced)
				r.kill(2, memfs.KeepUnsynced)
				must(r.t, spoil(r.nodes[2]))
				r.start(2)
				r.start(3)
				_, err := r.try(3, 2, "b")
				wantErr(r.t, err, fault.NoLeader)
				r.start(1)
				r.wantEverywhere(2, "a", "only 1 and 2 have this")

				must(r.t, r.nodes[1].Rebuild(2, errors.New("a bad checksum")))
				r.eventually("the replica was replaced", func() bool { return r.nodes[1].Stats().SnapshotsInstalled == 1 })
				r.wantEverywhere(2, "a", "only 1 and 2 have this")
			})
		})
	}
}

func TestASingleNodeGrowsIntoACluster(t *testing.T) {
	simulate(t, 0, nil, func(r *rig) {
		alone := shardtest.New(r.t, shardtest.NewList, shardtest.ListSpec(2))
		_, err := shardtest.Add.Call(ctx, alone, 2, new("alone"))
		must(r.t, err)
		r.nodes[1] = &node{fs: alone.FS.PowerCut(memfs.DropUnsynced, 0)}
		r.plans[2] = cluster.Plan{Founders: []shard.Founder{{Node: 1}}}
		r.plan(2, nodes{1})
		r.start(1)
		r.add(1, 2, "first member")
		r.start(2)
		r.start(3)
		r.place(2, three)
		r.wantEverywhere(2, "alone", "first member")
		must(r.t, r.nodes[1].Close())
		_, err = single.Open(r.nodes[1].cfg.Config)
		wantErr(r.t, err, single.ErrMember)
	})
}

func TestFoundersStartTogetherAndAWipedOneDoesNotStartAnother(t *testing.T) {
	founders := func(c *cluster.Config) {
		c.Founders, c.Meta = map[shard.NodeID]string{1: host(1), 2: host(2), 3: host(3)}, shardtest.ListSpec(shard.MetaID)
	}
	simulate(t, 2, founders, func(r *rig) {
		_, err := r.try(1, shard.MetaID, "early")
		wantErr(r.t, err, fault.NoLeader)
		r.start(3)
		r.add(3, shard.MetaID, "a")
		r.kill(2, memfs.KeepUnsynced)
		r.nodes[2].fs = memfs.New()
		r.start(2)
		if time.Sleep(5 * time.Second); r.nodes[2].Replica(shard.MetaID) != nil {
			r.t.Fatal("a wiped founder made an empty replica")
		}
		r.plans[shard.MetaID] = cluster.Plan{}
		r.place(shard.MetaID, three)
		r.wantEverywhere(shard.MetaID, "a")
	})
}

func TestANodeOfAnotherClusterIsRefused(t *testing.T) {
	tune := func(c *cluster.Config) {
		if c.NodeID == 2 {
			c.ClusterID = "other"
		}
		c.Serve = func(_ context.Context, _ shard.NodeID, _ shard.Code, req any) (any, error) {
			return &shardtest.Added{Position: len(*req.(*string))}, nil
		}
	}
	simulate(t, 3, tune, func(r *rig) {
		if time.Sleep(time.Second); r.nodes[1].Alive(2) || !r.nodes[1].Alive(3) {
			r.t.Fatal("node 1 must know node 3, and not node 2")
		}
		_, err := r.nodes[1].CallNode(ctx, 2, shardtest.Add, new("x"))
		wantErr(r.t, err, fault.NoLeader)
		r.nodes[1].HandleNode(func(context.Context, shard.Op, any) (any, error) { return &shardtest.Added{Position: 4}, nil })
		called, err := r.nodes[3].CallNode(ctx, 1, shardtest.Add, new("x"))
		must(r.t, err)
		asked, err := cluster.Ask(ctx, r.net.Dialer("stranger"), host(1), shardtest.Add, new("x"))
		if must(r.t, err); called.(*shardtest.Added).Position != 4 || asked.(*shardtest.Added).Position != 1 {
			r.t.Fatalf("called: %+v, asked: %+v", called, asked)
		}
	})
}

func TestASecondNodeWithATakenIDChangesNothing(t *testing.T) {
	simulate(t, 3, nil, func(r *rig) {
		r.place(2, three)
		r.add(1, 2, "a")
		cfg := r.nodes[3].cfg
		cfg.FS, cfg.Address, cfg.Listener, cfg.Dial = memfs.New(), "twin", r.net.Listen("twin"), r.net.Dialer("twin")
		twin, err := cluster.Open(cfg)
		must(r.t, err)
		defer twin.Close()
		twin.SetPeers(map[shard.NodeID]string{1: host(1), 2: host(2)})
		time.Sleep(10 * time.Second)
		if r.wantEverywhere(2, "a"); r.nodes[1].Stats().SnapshotsSent > 0 {
			r.t.Fatal("the running node's replica was replaced")
		}
	})
}

func TestARollingRestartFailsNoWrite(t *testing.T) {
	simulate(t, 4, nil, func(r *rig) {
		r.place(2, three)
		client, stop, written := r.nodes[4].Driver, make(chan struct{}), make(chan []string)
		go func() {
			var lines []string
			for {
				select {
				case <-stop:
					written <- lines
					return
				case <-time.After(3 * time.Millisecond):
				}
				lines = append(lines, fmt.Sprint(len(lines)))
				if _, err := shardtest.Add.Call(ctx, client, 2, &lines[len(lines)-1]); err != nil {
					r.t.Error(err)
				}
			}
		}()
		for _, id := range three {
			time.Sleep(time.Second)
			must(r.t, r.nodes[id].Handover(ctx))
			must(r.t, r.nodes[id].Close())
			r.start(id)
		}
		close(stop)
		r.wantEverywhere(2, <-written...)
	})
}

func TestRecoveryFromALostMajority(t *testing.T) {
	simulate(t, 5, nil, func(r *rig) {
		r.place(2, three)
		r.place(3, nodes{3, 4, 5})
		r.add(1, 2, "a")
		r.add(3, 3, "b")
		time.Sleep(time.Second)
		for _, id := range r.ids() {
			r.kill(id, memfs.DropUnsynced)
		}
		members := func() map[shard.NodeID]cluster.KnownNode {
			return map[shard.NodeID]cluster.KnownNode{1: {}, 2: {}, 3: {Address: host(3)}, 4: {Address: host(4)}, 5: {Address: host(5)}}
		}
		for _, id := range (nodes{3, 4, 5}) {
			cfg := r.nodes[id].cfg
			cfg.FS = r.nodes[id].fs
			_, err := cluster.Recover(cfg, cluster.Loss{Lost: nodes{1, 2}}, members, false)
			must(r.t, err)
			r.start(id)
		}
		r.place(2, nodes{3, 4, 5})
		r.eventually("the shard settled", func() bool { return r.settled(2) && r.settled(3) })
		if term := r.nodes[3].Group(3).Term; term > 100 {
			r.t.Errorf("a shard that kept its majority was forced, to term %d", term)
		}
		r.add(4, 2, "c")
		r.wantEverywhere(2, "a", "c")
		r.wantEverywhere(3, "b")
	})
}

func TestAMemberRefusesSyncNever(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	_, err = cluster.Open(cluster.Config{Config: engine.Config{Dir: t.TempDir(), Factory: shardtest.NewList, SyncNever: true}, ClusterID: "c", Listener: listener})
	if err == nil || !strings.Contains(err.Error(), "--sync never") {
		t.Fatal(err)
	}
}
