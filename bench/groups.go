package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/remote"
)

const (
	committingGroups = 100
	idleCursors      = 10_000
)

var (
	idleCPU  = Metric{"CPU when idle", "% of a core"}
	addedCPU = Metric{"CPU added by the cursors", "% of a core"}
)

func init() {
	register(Row{
		Name: "group-commits", Work: "offset commits, one at a time from each of 100 groups", Order: 300,
		Sides: []Side{oncelogSide, kafkaSide}, Run: commitOffsets, Targets: []Target{atLeast(Rate, 1, "kafka")},
	})
	register(Row{
		Name: "idle-cursors", Work: "10,000 idle cursors that hold back a topic of 10 partitions", Order: 310,
		Sides: []Side{oncelogSide}, Run: measureIdleCursors, Cold: true, Rounds: 1,
		Targets: []Target{atMost(addedCPU, 0.5, ""), {Metric: idleCPU}, {Metric: Memory}},
	})
}

// commitOffsets gives each group a connection of its own, as separate applications would have.
func commitOffsets(t *Trial) error {
	topic, err := t.Topic(1)
	if err != nil {
		return err
	}
	committers := make([]committer, committingGroups)
	for i := range committers {
		if err := committers[i].start(t, topic); err != nil {
			return err
		}
	}
	err = t.Repeat(len(committers), func(worker int) (int64, error) { return 1, committers[worker].commit(t) })
	for i := range committers {
		err = errors.Join(err, committers[i].verify(t))
	}
	return err
}

type committer struct {
	coordinator kmsg.Requestor
	admin       *kadm.Client
	req         *kmsg.OffsetCommitRequest
}

func (c *committer) start(t *Trial, topic string) error {
	cl, err := t.Client()
	if err != nil {
		return err
	}
	c.admin, c.req = kadm.NewClient(cl), kmsg.NewPtrOffsetCommitRequest()
	topics, err := c.admin.ListTopics(t.Ctx, topic)
	if err != nil {
		return err
	}
	c.req.Group = uniqueName()
	c.req.Topics = []kmsg.OffsetCommitRequestTopic{{
		Topic: topic, TopicID: topics[topic].ID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{LeaderEpoch: -1}},
	}}
	return t.Retry(func() error {
		found := c.admin.FindGroupCoordinators(t.Ctx, c.req.Group)[c.req.Group]
		if found.Err != nil {
			return found.Err
		}
		c.coordinator = cl.Broker(int(found.NodeID))
		return c.commit(t)
	})
}

func (c *committer) commit(t *Trial) error {
	c.req.Topics[0].Partitions[0].Offset++
	resp, err := c.req.RequestWith(t.Ctx, c.coordinator)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func (c *committer) verify(t *Trial) error {
	offsets, err := c.admin.FetchOffsets(t.Ctx, c.req.Group)
	sent := c.req.Topics[0]
	if got := offsets[sent.Topic][0].At; err == nil && got != sent.Partitions[0].Offset {
		err = fmt.Errorf("offset %d was committed, but the group is at %d", sent.Partitions[0].Offset, got)
	}
	return err
}

// measureIdleCursors takes the costliest kind of idleness: retention wants the data, and keeps asking who holds it.
func measureIdleCursors(t *Trial) error {
	const partitions = 10
	topic, err := t.Topic(partitions, "retention.cursors=wait", "retention.ms=1")
	if err != nil {
		return err
	}
	conn, err := remote.New(remote.Config{Addresses: t.Servers[0].URL()})
	if err != nil {
		return err
	}
	defer conn.Close()
	records, cursors := remote.Stub(conn, oncelogv1connect.NewRecordServiceClient), remote.Stub(conn, oncelogv1connect.NewCursorServiceClient)
	for p := range int32(partitions) {
		req := &oncelogv1.AppendRequest{Topic: topic, Partition: &p, Records: []*oncelogv1.Record{{Value: payload(100)}}}
		if _, err := records.Append(t.Ctx, req); err != nil {
			return err
		}
	}
	idle := func() float64 {
		const window = 10 * time.Second
		settle(t.Servers)
		before := t.Servers.Usage().CPU
		time.Sleep(window)
		return 100 * (t.Servers.Usage().CPU - before).Seconds() / window.Seconds()
	}
	without := idle()
	_, err = inParallel(50, func(worker int) (_ int64, err error) {
		for i := worker; i < idleCursors && err == nil; i += 50 {
			ref := &oncelogv1.CursorRef{Name: uniqueName(), Topic: topic, Partition: int32(i % partitions)}
			_, err = cursors.OpenCursor(t.Ctx, &oncelogv1.OpenCursorRequest{Cursor: ref})
		}
		return 0, err
	})
	if err != nil {
		return err
	}
	with := idle()
	t.Report(idleCPU, with)
	t.Report(addedCPU, max(0, with-without))
	t.Report(Memory, float64(t.Servers.Usage().AnonBytes)/1e6)
	return t.ExpectStored(topic, partitions, partitions)
}
