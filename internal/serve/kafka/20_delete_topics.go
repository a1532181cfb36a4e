package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
)

// DeleteTopics v1-6. v6 names a topic by name or by ID. A request's topics are one change.

func deleteTopics(c *call, req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) {
	for i := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &req.TopicNames[i]})
	}
	key := func(t kmsg.DeleteTopicsRequestTopic) topicRef { return refOf(t.Topic, t.TopicID) }
	repeated := repeats(req.Topics, key)
	asked := distinct(req.Topics, key)
	resp.Topics = make([]kmsg.DeleteTopicsResponseTopic, len(asked))
	var topics []*meta.Topic
	var outs []*kmsg.DeleteTopicsResponseTopic
	for i, t := range asked {
		out := &resp.Topics[i]
		*out = kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		var found *meta.Topic
		var err error
		switch ref := key(t); {
		case ref.byID() == (t.Topic != nil):
			err = fault.New(fault.InvalidRequest, "give either a topic's name or its ID")
		case repeated[ref]:
			err = namedTwice("this topic")
		default:
			found, err = ref.find(c.ctx, c.broker, false)
			err = asUnknownTopic(err)
		}
		if out.ErrorCode, out.ErrorMessage = adminCode(err), errorMessage(err); err == nil {
			out.Topic, out.TopicID = &found.Name, found.ID
			topics, outs = append(topics, found), append(outs, out)
		}
	}
	for i, err := range c.broker.DeleteTopics(c.ctx, topics) {
		outs[i].ErrorCode, outs[i].ErrorMessage = adminCode(err), errorMessage(err)
	}
}
