package kafka

// DeleteShareGroupOffsets, version 0. It takes topics, with their dead records, from a queue that has no Kafka members.

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func deleteShareGroupOffsets(c *call, req *kmsg.DeleteShareGroupOffsetsRequest, resp *kmsg.DeleteShareGroupOffsetsResponse) {
	err := c.checkIdleQueue(req.GroupID)
	if resp.ErrorCode, resp.ErrorMessage = coordinatorCode(err), errorMessage(err); err != nil {
		return
	}
	for _, in := range req.Topics {
		out := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: in.Topic}
		t, err := c.groupTopic(acl.Read, in.Topic, [16]byte{}, false)
		if err == nil {
			out.TopicID, err = t.ID, c.broker.DeleteQueueState(c.ctx, req.GroupID, t.Name)
		}
		if errors.Is(err, fault.UnknownQueue) {
			err = fault.New(fault.UnknownTopic, "%v", err)
		}
		out.ErrorCode, out.ErrorMessage = coordinatorCode(err), errorMessage(err)
		resp.Topics = append(resp.Topics, out)
	}
}

// checkIdleQueue refuses a whole request unless its queue exists and has no members.
func (c *call) checkIdleQueue(name string) error {
	if err := c.broker.Coordinates(c.ctx, acl.Delete, name); err != nil {
		return err
	}
	d, err := c.broker.DescribeSharers(c.ctx, name)
	if err == nil && len(d.Members) > 0 {
		return fault.New(fault.GroupNotEmpty, "share group %q has %d member(s); stop them first", name, len(d.Members))
	}
	return err
}
