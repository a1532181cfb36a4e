package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

const (
	clockActs = 8
	// briefAge is the retention of a topic that must empty soon after the clocks are right.
	briefAge = 5 * time.Second
)

// clockStory stores what should last a week, while clocks are wrong by more than that.
type clockStory struct {
	*nemesis
	weekly, brief broker.Partition
	ids           []string
}

func TestSimulationOfWrongClocks(t *testing.T) {
	from, to := seeds(t)
	for seed := from; seed < to; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, seed, func(w *world) {
				s := &clockStory{nemesis: &nemesis{world: w, random: rand.New(rand.NewPCG(seed, 98))}}
				w.eventually(w.settled)
				s.weekly = w.createTopic("weekly", 1, settings.Values{"dedup.window.ms": "7d", "retention.ms": "7d", "segment.bytes": "200"})[0]
				s.brief = w.createTopic("brief", 1, settings.Values{"retention.ms": briefAge.String()})[0]
				_, err := w.running()[0].EnsureIDSet(ctx, idSet, broker.IDSetOptions{Window: 7 * 24 * time.Hour, Shards: 1})
				w.check(err)
				s.store()
				for range clockActs {
					s.act()
				}
				s.verify()
			})
		})
	}
}

// act makes one node's clock wrong, or now and then every node's, and puts it right again.
func (s *clockStory) act() {
	wrong := time.Duration(8+s.random.IntN(400)) * 24 * time.Hour * time.Duration(1-2*s.random.IntN(2))
	nodes := []*node{s.pick()}
	if s.random.IntN(4) == 0 {
		nodes = s.nodes[:founders]
	}
	s.setClocks(nodes, wrong)
	if len(nodes) == 1 {
		s.eventually(func() error { return s.named(nodes[0]) })
		s.leadFrom(nodes[0])
		if other := s.pick(); other != nodes[0] && s.random.IntN(2) == 0 {
			s.note("node %d crashes, leaving one clock against one", other.id)
			s.crash(s.loss(), other)
		}
	}
	s.store()
	s.setClocks(nodes, 0)
	s.store()
}

func (s *clockStory) setClocks(nodes []*node, skew time.Duration) {
	way := s.random.IntN(3)
	s.note("%d clocks from node %d on are off by %v after a %s", len(nodes), nodes[0].id, skew, []string{"step", "crash", "restart"}[way])
	switch way {
	case 1:
		s.crash(memfs.DropUnsynced, nodes...)
	case 2:
		for _, n := range nodes {
			s.end(n)
		}
	}
	for _, n := range nodes {
		n.skew.Store(int64(skew))
	}
	s.mend()
	s.eventually(s.settled)
}

// named says which node's status does not name a wrong clock.
func (s *clockStory) named(wrong *node) error {
	for _, p := range s.running() {
		status, err := p.Status(ctx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(status.Problems, func(text string) bool { return strings.HasPrefix(text, fmt.Sprintf("the clock of node %d ", wrong.id)) }) {
			return fmt.Errorf("node %d reports %q", p.NodeID(), status.Problems)
		}
	}
	return nil
}

// leadFrom asks for every shard to be led by one node. Some will soon be handed back.
func (s *clockStory) leadFrom(n *node) {
	for _, p := range s.running() {
		for _, r := range p.Driver().Replicas() {
			if r.Status().Leading && p.NodeID() != n.id {
				_ = p.member.Transfer(r.Spec().ID, n.id)
			}
		}
	}
}

// send gives an ID to the topic and the set, and reports whether each knew it.
func (s *clockStory) send(id string) (topic, set bool) {
	s.eventually(func() error {
		running := s.running()
		p := running[s.random.IntN(len(running))]
		brief, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		results, err := p.Append(brief, s.weekly, &partition.AppendRequest{Records: []record.Record{{ID: id, Value: []byte(id)}}})
		if err != nil {
			return err
		}
		reply, err := p.CallIDs(brief, idSet, &idset.Call{Op: idset.Commit, Owner: "me", IDs: []string{id}})
		if err != nil {
			return err
		} else if reply.Statuses[0] == idset.Failed {
			return fmt.Errorf("the set did not take %s", id)
		}
		topic, set = results[0].Duplicate, len(reply.Flagged) == 0
		_, err = p.Append(brief, s.brief, &partition.AppendRequest{Records: []record.Record{{Value: []byte(id)}}})
		return err
	})
	return topic, set
}

// store adds IDs for long enough that retention runs, and sends an earlier one again with each.
func (s *clockStory) store() {
	for range 3 {
		id := fmt.Sprint("id", len(s.ids))
		s.send(id)
		s.ids = append(s.ids, id)
		time.Sleep(time.Second)
		s.wantKnown(s.ids[s.random.IntN(len(s.ids))])
	}
}

func (s *clockStory) wantKnown(id string) {
	if topic, set := s.send(id); !topic || !set {
		s.t.Fatalf("%s was forgotten: the topic knows it: %v, the set: %v", id, topic, set)
	}
}

func (s *clockStory) verify() {
	for _, id := range s.ids {
		s.wantKnown(id)
	}
	s.eventually(func() error {
		for _, p := range s.running() {
			for _, local := range p.LocalPartitions() {
				switch ends := local.Machine.Ends(); {
				case local.Topic == s.weekly.Topic && (ends.Start != 0 || ends.High != int64(len(s.ids))):
					return fmt.Errorf("node %d has offsets %d to %d of %d records", p.NodeID(), ends.Start, ends.High, len(s.ids))
				case local.Topic == s.brief.Topic && ends.Start != ends.High:
					return fmt.Errorf("node %d still has offsets %d to %d, which were to be kept for %v", p.NodeID(), ends.Start, ends.High, briefAge)
				}
			}
		}
		return nil
	})
}
