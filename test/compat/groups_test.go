package compat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog/test/compat/driver"
)

// Members join, leave and are killed while records keep coming.
func TestGroupChurn(t *testing.T) {
	t.Parallel()
	shared(t).eachClient(func(b *broker, c client) {
		topic, group := b.topic(6), b.name()
		var feeding sync.Mutex
		stopFeeding := b.feed(topic, &feeding)
		var members []*process
		for range 3 {
			m := b.join(c, topic, group)
			members = append(members, m)
			m.awaitLines(1)
			b.awaitMembers(group, len(members))
		}
		if c.name == "kcat" {
			// Once told to stop, kcat commits one more record without printing it, if one comes.
			feeding.Lock()
			b.awaitNoLag(group, topic)
			members[1].stop()
			feeding.Unlock()
		} else {
			members[1].stop()
		}
		b.awaitMembers(group, 2)
		members[0].kill()
		b.awaitMembers(group, 1)

		awaitAllRead(stopFeeding(), members...)
		b.awaitNoLag(group, topic)
		members[2].stop()
		b.awaitMembers(group, 0)
	})
}

// A group whose topic ends in duplicates has no lag, so retention deletes all
// that it read, and its position stays valid.
func TestGroupResumesAfterTrailingDuplicates(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	shared(t).eachClient(func(b *broker, c client) {
		topic, group := b.topic(2, "dedup.window.ms=3600000", "retention.cursors=consume"), b.name()
		first := makeEvents("first", 2000)
		b.write(topic, first[:1500])
		b.write(topic, slices.Concat(first[1500:], first))

		m := b.join(c, topic, group)
		m.awaitLines(len(first))
		b.awaitNoLag(group, topic)
		m.stop()
		expectOnce(b.t, m.records(), first)
		b.awaitEmpty(topic)

		// A member that was reset to the latest offset would miss these.
		second := makeEvents("second", 100)
		b.write(topic, second)
		m = b.start(c, driver.Job{Op: driver.Join, Topic: topic, Group: group, Reset: "latest"})
		m.awaitLines(len(second))
		b.awaitNoLag(group, topic)
		expectOnce(b.t, m.records(), second)
	})
}

// The same, where the group's position lies before a transaction's marker.
func TestGroupResumesAfterTrailingMarker(t *testing.T) {
	oncelogOnly(t)
	t.Parallel()
	shared(t).eachClient(func(b *broker, c client) {
		topic, group := b.topic(1, "retention.cursors=consume"), b.name()
		cl := b.client(kgo.TransactionalID(b.name()))
		b.transact(cl, topic, makeEvents("first", 3))
		must(b.t, cl.EndTransaction(b.ctx(), kgo.TryCommit))
		position := kadm.Offsets{}
		position.AddOffset(topic, 0, 3, -1)
		must(b.t, b.admin.CommitAllOffsets(b.ctx(), group, position))
		b.awaitEmpty(topic)

		second := makeEvents("second", 10)
		b.write(topic, second)
		m := b.start(c, driver.Job{Op: driver.Join, Topic: topic, Group: group, Reset: "latest"})
		m.awaitLines(len(second))
		expectOnce(b.t, m.records(), second)
	})
}

// A static member that replaced itself is still known after each restart.
func TestStaticMemberSurvivesKills(t *testing.T) {
	t.Parallel()
	b := private(t, brokerKinds[0])
	if len(b.nodes) > 1 {
		t.Skip("it speaks to one node")
	}
	group := b.name()
	for round, replacements := range []int{5, 1, 1} {
		b.awaitCoordinators()
		var m *member
		for range replacements {
			m = dial(b, nil).member(group)
			m.instance = new("only")
			m.join()
			m.sync(m)
		}
		b.crash()
		b.awaitCoordinators()
		if m.session = dial(b, nil); m.heartbeat() != 0 {
			t.Fatalf("after restart %d, its heartbeat is answered %v", round+1, m.heartbeat())
		}
	}
}

// A group and its offsets outlive the server.
func TestGroupSurvivesKill(t *testing.T) {
	t.Parallel()
	b := private(t, brokerKinds[0])
	topic, group, java := b.topic(3), b.name(), clientNamed("java")
	before, after := makeEvents("before", 500), makeEvents("after", 500)
	b.write(topic, before)
	m := b.join(java, topic, group)
	b.awaitNoLag(group, topic)
	b.crash()
	b.write(topic, after)
	m.awaitLines(len(before) + len(after))
	b.awaitNoLag(group, topic)
	expectOnce(t, m.records(), slices.Concat(before, after))
}

// feed writes to a topic until the function that it returns is called for the events.
// It pauses while feeding is held.
func (b *broker) feed(topic string, feeding *sync.Mutex) (stop func() []event) {
	cl := b.client(kgo.ProducerBatchCompression(kgo.GzipCompression()))
	ctx, cancel := context.WithCancel(b.t.Context())
	b.t.Cleanup(cancel)
	var sent []event
	done := make(chan error, 1)
	go func() {
		var err error
		for round := 0; err == nil && ctx.Err() == nil; round++ {
			var records []*kgo.Record
			for _, e := range makeEvents(fmt.Sprint(round), 25) {
				sent, records = append(sent, e), append(records, e.toFranz(topic))
			}
			feeding.Lock()
			err = cl.ProduceSync(b.t.Context(), records...).FirstErr()
			feeding.Unlock()
			time.Sleep(100 * time.Millisecond)
		}
		done <- err
	}()
	return func() []event {
		cancel()
		must(b.t, <-done)
		return sent
	}
}

// awaitMembers waits until a group has settled with n members.
func (b *broker) awaitMembers(group string, n int) {
	b.t.Helper()
	eventually(b.t, func() error {
		groups, err := b.admin.DescribeGroups(b.ctx(), group)
		g := groups[group]
		settled := g.State == "Stable" || g.State == "Empty"
		return errors.Join(err, g.Err, need(settled && len(g.Members) == n, "%s is %s with %d members, want %d", group, g.State, len(g.Members), n))
	})
}

// awaitNoLag waits until a group has committed the end of each partition that has records.
func (b *broker) awaitNoLag(group, topic string) {
	b.t.Helper()
	eventually(b.t, func() error {
		offsets, err := b.admin.FetchOffsets(b.ctx(), group)
		ends := b.ends(topic)
		committed := make([]int64, len(ends))
		for p := range ends {
			committed[p] = max(0, offsets[topic][int32(p)].At)
		}
		return errors.Join(err, need(slices.Equal(committed, ends), "%s has committed %v of %v", group, committed, ends))
	})
}

// awaitAllRead waits until members have read each event between them, and no other. The last must be running.
func awaitAllRead(sent []event, members ...*process) {
	members[len(members)-1].await(func() error {
		read := map[event]bool{}
		for _, m := range members {
			for _, r := range m.records() {
				read[r.event] = true
			}
		}
		if i := slices.IndexFunc(sent, func(e event) bool { return !read[e] }); i >= 0 {
			return fmt.Errorf("no member read %+v", sent[i])
		}
		return need(len(read) == len(sent), "read %d events, but sent %d", len(read), len(sent))
	})
}
