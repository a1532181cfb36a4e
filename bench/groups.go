package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
)

const (
	committingGroups = 100
	idleCursors      = 10_000
)

var (
	idleCPU  = Metric{"CPU when idle", "% of a core"}
	addedCPU = Metric{"CPU added by the cursors", "% of a core"}
)

func groupRows() []Row {
	return []Row{
		{
			Name: "group-commits", Work: "ready-made offset commits, one at a time from each of 100 groups", Order: 300,
			Sides: []Side{oncelogSide, kafkaSide}, Run: commitOffsets, Targets: []Target{atLeast(Rate, 2, "kafka")},
		},
		{
			Name: "idle-cursors", Work: "10,000 idle cursors that hold back a topic of 10 partitions", Order: 310,
			Sides: []Side{oncelogSide}, Run: measureIdleCursors, Cold: true, Rounds: 1,
			Targets: []Target{atMost(addedCPU, 0.5, ""), {Metric: idleCPU}, {Metric: Memory}},
		},
	}
}

// commitOffsets gives each group a connection of its own, as separate applications would have.
func commitOffsets(t *Trial) error {
	topic, err := t.Topic(1)
	if err != nil {
		return err
	}
	cl, err := t.Client()
	if err != nil {
		return err
	}
	committers := make([]committer, committingGroups)
	for i := range committers {
		if err := committers[i].start(t, kadm.NewClient(cl), topic); err != nil {
			return err
		}
	}
	err = t.Repeat(len(committers), func(worker int) (int64, error) { return 1, committers[worker].commit() })
	for i := range committers {
		err = errors.Join(err, committers[i].verify(t))
	}
	return err
}

// A committer sends ready-made requests, so that the client costs almost nothing.
type committer struct {
	*rawConn
	admin        *kadm.Client
	group, topic string
	frame        []byte
	offset       int64
}

// In version 7 the request ends with an offset, an epoch and null metadata, and the reply with an error code.
const (
	commitVersion     = 7
	offsetFromEndByte = 8 + 4 + 2
)

func (c *committer) start(t *Trial, admin *kadm.Client, topic string) (err error) {
	c.admin, c.group, c.topic = admin, uniqueName(), topic
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group = commitVersion, c.group
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{LeaderEpoch: -1}}}}
	c.frame = frameOf(req)
	if c.rawConn, err = t.dial(); err != nil {
		return err
	}
	return t.Retry(func() error {
		// Asking for the coordinator makes Kafka create it.
		if err := admin.FindGroupCoordinators(t.Ctx, c.group)[c.group].Err; err != nil {
			return err
		}
		return c.commit()
	})
}

func (c *committer) commit() error {
	c.offset++
	binary.BigEndian.PutUint64(c.frame[len(c.frame)-offsetFromEndByte:], uint64(c.offset))
	if _, err := c.Write(c.frame); err != nil {
		return err
	}
	reply, err := c.readFrame()
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(int16(binary.BigEndian.Uint16(reply[len(reply)-2:])))
}

func (c *committer) verify(t *Trial) error {
	offsets, err := c.admin.FetchOffsets(t.Ctx, c.group)
	if got := offsets[c.topic][0].At; err == nil && got != c.offset {
		err = fmt.Errorf("offset %d was committed, but the group is at %d", c.offset, got)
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
	conn, err := apiclient.New(apiclient.Config{Addresses: t.Servers[0].URL()})
	if err != nil {
		return err
	}
	defer conn.Close()
	records, cursors := apiclient.Stub(conn, oncelogv1connect.NewRecordServiceClient), apiclient.Stub(conn, oncelogv1connect.NewCursorServiceClient)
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
