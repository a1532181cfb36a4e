package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// DeleteTopics v1-6. v6 names a topic by name or by ID.

func deleteTopics(c *call, req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	for i := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &req.TopicNames[i]})
	}
	key := func(t kmsg.DeleteTopicsRequestTopic) topicRef { return refOf(t.Topic, t.TopicID) }
	repeated := repeats(req.Topics, key)
	for _, t := range distinct(req.Topics, key) {
		out := kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		var err error
		switch ref := key(t); {
		case ref.byID() == (t.Topic != nil):
			err = fault.New(fault.InvalidRequest, "give either a topic's name or its ID")
		case repeated[ref]:
			err = namedTwice("this topic")
		default:
			err = deleteTopic(c, ref, &out)
		}
		out.ErrorCode, out.ErrorMessage = adminCode(err), errorMessage(err)
		resp.Topics = append(resp.Topics, out)
	}
}

func deleteTopic(c *call, ref topicRef, out *kmsg.DeleteTopicsResponseTopic) error {
	t, err := ref.find(c.ctx, c.broker, false)
	if err != nil {
		return asUnknownTopic(err)
	}
	out.Topic, out.TopicID = &t.Name, t.ID
	return c.broker.DeleteTopic(c.ctx, t)
}
