package compat

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func privateCluster(t *testing.T) *broker {
	oncelogOnly(t)
	t.Parallel()
	return private(t, "cluster")
}

// awaitPartition waits until a topic's first partition passes a check.
func (b *broker) awaitPartition(topic string, ok func(kadm.PartitionDetail) bool) {
	b.t.Helper()
	eventually(b.t, func() error {
		m, err := b.admin.Metadata(b.ctx(), topic)
		p := m.Topics[topic].Partitions[0]
		return errors.Join(err, need(ok(p), "the leader is %d, the replicas %v, in sync %v", p.Leader, p.Replicas, p.ISR))
	})
}

// No write fails, is lost or is doubled while each node is stopped and started.
func TestRollingRestart(t *testing.T) {
	b := privateCluster(t)
	probe := b.topic(1)
	tr := b.startTraffic(20*time.Millisecond, b.idempotentWrites(), b.clientWrites("confluent-kafka"), b.repeatedWrites())
	for _, n := range b.nodes {
		tr.awaitProgress()
		must(t, n.Stop())
		tr.awaitProgress()
		must(t, n.Start())
		b.awaitPartition(probe, func(p kadm.PartitionDetail) bool { return len(p.ISR) == 3 })
	}
	tr.stopAndVerify()
}

func TestPlacementTools(t *testing.T) {
	k := privateCluster(t).toolbox()
	topic, events := k.name(), makeEvents("e", 5000)
	k.tool("topics", "--create --topic %s --replica-assignment 1:2", topic).prints("Created")
	k.awaitTopic(topic, 1)
	k.write(topic, events)

	reassign := func(replicas ...int32) {
		t.Helper()
		plan := k.file(`{"version": 1, "partitions": [{"topic": %q, "partition": 0, "replicas": %s}]}`, topic, toJSON(t, replicas))
		k.tool("reassign-partitions", "--reassignment-json-file %s --execute", plan).prints("Successfully started")
		k.awaitPartition(topic, func(p kadm.PartitionDetail) bool {
			return slices.Equal(p.Replicas, replicas) && len(p.ISR) == len(replicas)
		})
		eventually(t, func() error {
			return k.tool("reassign-partitions", "--reassignment-json-file %s --verify", plan).lacks(topic + "-0 is completed")
		})
		k.tool("reassign-partitions", "--list").prints("No partition reassignments")

		k.tool("leader-election", "--election-type preferred --topic %s --partition 0", topic).prints("Successfully completed|Valid replica already elected")
		k.awaitPartition(topic, func(p kadm.PartitionDetail) bool { return p.Leader == replicas[0] })
		expectOnce(t, fromFranz(k.scan(topic)), events)
	}
	reassign(3, 2)
	reassign(1, 3, 2)
	reassign(2, 1, 3)
	k.tool("topics", "--describe --topic %s", topic).prints(`Leader: 2 Replicas: 2,1,3 Isr: \d,\d,\d`)

	topics := k.file(`{"version": 1, "topics": [{"topic": %q}]}`, topic)
	k.tool("reassign-partitions", "--topics-to-move-json-file %s --broker-list 1,2,3 --generate", topics).prints("Proposed partition reassignment")
	plan := k.file(`{"version": 1, "partitions": [{"topic": %q, "partition": 0, "replicas": [9]}]}`, topic)
	k.tool("reassign-partitions", "--reassignment-json-file %s --execute", plan).complains("broker id 9")

	eventually(t, func() error {
		return k.tool("metadata-quorum", "describe --replication").lacks(`^\d \S+ \d+ 0 \d+ \d+ Leader`, `(^\d \S+ \d+ 0 \d+ \d+ Follower ){2}`)
	})
	k.tool("metadata-quorum", "describe --status").prints(`"id": 3, "endpoints": \["PEER://127.0.0.1:\d+"\]`)
	k.nodes[2].Kill()
	k.tool("topics", "--create --topic %s --replica-assignment 1:2", k.name()).prints("Created")
	eventually(t, func() error {
		return k.tool("metadata-quorum", "describe --replication").lacks(`^3 \S+ -?\d+ [1-9]\d* -?\d+ -1 Follower`)
	})
}

// A node that is cut off refuses writes with an error that clients retry, and
// still names the other nodes, or its clients would never find them again.
func TestCutOffNodeLetsClientsGo(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	var wires network
	b := private(t, "cluster", wires.intercept(t))
	topic := b.topic(1)
	var victim int
	b.awaitPartition(topic, func(p kadm.PartitionDetail) bool { victim = int(p.Leader - 1); return len(p.ISR) == 3 })
	s := dial(&broker{t: t, nodes: b.nodes[victim:]}, nil)
	wires.isolate(victim)

	refusal := call(s, produceRequest(topic, 0, newBatch("a").bytes())).Topics[0].Partitions[0].ErrorCode
	if !kerr.IsRetriable(kerr.ErrorForCode(refusal)) {
		t.Fatalf("a write without a majority is answered %v", code(refusal))
	}
	eventually(t, func() error {
		return need(strings.Count(b.nodes[victim].LogTail(), "a peer is down") >= 2, "it has not missed its peers")
	})
	if named := s.metadata().Brokers; len(named) != 3 {
		t.Fatalf("it names only %+v", named)
	}
	b.write(topic, makeEvents("e", 10), kgo.SeedBrokers(b.nodes[victim].Addr))
}

// A client that believes in an earlier leader is told so.
func TestOldLeaderEpochIsFenced(t *testing.T) {
	b := privateCluster(t)
	topic := b.topic(1)
	b.write(topic, makeEvents("before", 10))
	var old, current kadm.PartitionDetail
	b.awaitPartition(topic, func(p kadm.PartitionDetail) bool { old = p; return p.Leader > 0 })
	b.nodes[old.Leader-1].Kill()
	b.write(topic, makeEvents("after", 5))
	b.awaitPartition(topic, func(p kadm.PartitionDetail) bool { current = p; return p.Leader > 0 && p.Leader != old.Leader })

	s := dial(&broker{t: t, nodes: b.nodes[current.Leader-1:]}, nil)
	req, p := s.fetchRequest(topic, 0)
	p.CurrentLeaderEpoch = old.LeaderEpoch
	if got := s.fetched(call(s, req)); got != "FENCED_LEADER_EPOCH" {
		t.Errorf("a fetch in epoch %d, now %d, is answered %s", old.LeaderEpoch, current.LeaderEpoch, got)
	}
	var ask kadm.OffsetForLeaderEpochRequest
	ask.Add(topic, 0, old.LeaderEpoch)
	ends, err := b.admin.OffsetForLeaderEpoch(b.ctx(), ask)
	if end := ends[topic][0]; err != nil || end.Err != nil || end.EndOffset != 10 {
		t.Errorf("the old epoch ends at %+v, %v; want offset 10", end, err)
	}
}
