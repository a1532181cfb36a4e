package compat

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/test/compat/driver"
)

// quickGroup names a group of the consumer protocol whose timers are those that the drivers give classic members.
func (b *broker) quickGroup() string {
	s, group := dial(b, nil), b.name()
	for _, setting := range [][2]string{
		{"consumer.heartbeat.interval.ms", fmt.Sprint(driver.Heartbeat.Milliseconds())},
		{"consumer.session.timeout.ms", fmt.Sprint(driver.SessionTimeout.Milliseconds())},
	} {
		eventually(b.t, func() error {
			c := s.alterGroup(group, setting[0], &setting[1])
			return need(c == 0, "setting %s is answered %v", setting[0], c)
		})
	}
	return group
}

func (b *broker) joinAsConsumer(name, topic, group string) *process {
	return b.start(clientNamed(name), driver.Job{Op: driver.Join, Topic: topic, Group: group, ConsumerProtocol: true})
}

// awaitConsumers waits until a group of the consumer protocol has settled with n members.
func (b *broker) awaitConsumers(group string, n int) {
	b.t.Helper()
	eventually(b.t, func() error {
		groups, err := b.admin.DescribeConsumerGroups(b.ctx(), group)
		g := groups[group]
		settled := g.State == "Stable" || g.State == "Empty"
		return errors.Join(err, g.Err, need(settled && len(g.Members) == n, "%s is %s with %d members, want %d", group, g.State, len(g.Members), n))
	})
}

// Each client is in a group of its own while a member is killed, and then each node in turn.
func TestConsumersMissNothing(t *testing.T) {
	b := privateCluster(t)
	topic := b.topic(6)
	stopFeeding := b.feed(topic, new(sync.Mutex))
	groups := map[string][]*process{}
	for _, name := range []string{"java", "confluent-kafka", "franz-go"} {
		group := b.quickGroup()
		groups[group] = []*process{b.joinAsConsumer(name, topic, group), b.joinAsConsumer(name, topic, group)}
	}
	for group, members := range groups {
		b.awaitConsumers(group, 2)
		members[0].awaitLines(1)
		members[0].kill()
	}
	for _, n := range b.nodes {
		n.Kill()
		for _, members := range groups {
			members[1].awaitLines(len(members[1].output()) + 50)
		}
		must(t, n.Start())
	}
	sent := stopFeeding()
	for group, members := range groups {
		awaitAllRead(sent, members...)
		b.awaitNoLag(group, topic)
		members[1].stop()
		b.awaitConsumers(group, 0)
	}
}

// A group goes from the classic protocol to the consumer protocol and back, while records keep coming.
func TestGroupChangesProtocol(t *testing.T) {
	t.Parallel()
	t.Run("eager", func(t *testing.T) { changeProtocol(t, "java") })
	t.Run("cooperative", func(t *testing.T) { changeProtocol(t, "franz-go") })
}

func changeProtocol(t *testing.T, classic string) {
	t.Parallel()
	b := shared(t)
	topic, group := b.topic(6), b.quickGroup()
	stopFeeding := b.feed(topic, new(sync.Mutex))
	old := b.join(clientNamed(classic), topic, group)
	old.awaitLines(1)
	modern := b.joinAsConsumer("confluent-kafka", topic, group)
	b.awaitConsumers(group, 2)
	modern.awaitLines(1)
	modern.stop()
	b.awaitMembers(group, 1)
	awaitAllRead(stopFeeding(), modern, old)
	b.awaitNoLag(group, topic)
}

func TestOneOfFiftyLeavesAndNobodyPauses(t *testing.T) {
	t.Parallel()
	const members, partitions = 50, 100
	b := shared(t)
	topic, group := b.topic(partitions), b.name()
	var owned, takenAway atomic.Int64
	var clients []*kgo.Client
	dial(b, nil).alterGroup(group, "consumer.heartbeat.interval.ms", new("500"))
	for range members {
		lose := func(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
			owned.Add(-int64(len(lost[topic])))
			takenAway.Add(int64(len(lost[topic])))
		}
		clients = append(clients, b.client(
			kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.ServerSideBalancer(), kgo.OnPartitionsRevoked(lose), kgo.OnPartitionsLost(lose),
			kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, given map[string][]int32) { owned.Add(int64(len(given[topic]))) }),
		))
	}
	settle := func(n int) {
		b.awaitConsumers(group, n)
		eventually(t, func() error { return need(owned.Load() == partitions, "the members have %d partitions", owned.Load()) })
	}
	settle(members)
	takenAway.Store(0)
	clients[0].Close()
	settle(members - 1)
	if n := takenAway.Load(); n != partitions/members {
		t.Errorf("%d partitions were taken from their members, and the one that left had %d", n, partitions/members)
	}
	var closing sync.WaitGroup
	for _, cl := range clients[1:] {
		closing.Go(cl.Close)
	}
	closing.Wait()
}

func TestToolsShowConsumers(t *testing.T) {
	t.Parallel()
	k := shared(t).toolbox()
	topic, group := k.topic(1), k.name()
	k.tool("configs", "--entity-type groups --entity-name %s --alter --add-config consumer.heartbeat.interval.ms=300", group).prints("Completed")
	k.write(topic, makeEvents("e", 100))
	m := k.joinAsConsumer("franz-go", topic, group)
	k.awaitNoLag(group, topic)
	k.tool("configs", "--entity-type groups --entity-name %s --describe", group).prints("consumer.heartbeat.interval.ms=300")
	k.tool("groups", "--list").prints("^" + group + " Consumer consumer")
	k.tool("groups", "--list --group-type classic").omits(group)
	k.tool("consumer-groups", "--list --type consumer --state stable").prints("^" + group + " Consumer Stable")
	k.tool("consumer-groups", "--describe --group %s", group).prints(topic + ` 0 100 100 0 \S+ /127.0.0.1 franz-go`)
	k.tool("consumer-groups", "--describe --group %s --state --verbose", group).prints("uniform Stable 2 2 1")
	k.tool("consumer-groups", "--describe --group %s --members --verbose", group).prints(fmt.Sprintf("franz-go 1 2 %[1]s:0 2 %[1]s:0", topic))
	k.tool("consumer-groups", "--delete --group %s", group).complains("GroupNotEmpty")
	m.stop()
	k.awaitConsumers(group, 0)
	k.tool("consumer-groups", "--reset-offsets --group %s --topic %s --to-offset 75 --execute", group, topic).prints()
	k.tool("consumer-groups", "--describe --group %s", group).prints(topic + " 0 75 100 25 ")
	k.tool("consumer-groups", "--delete --group %s", group).prints("successful")
	k.tool("groups", "--list").omits(group)
}
