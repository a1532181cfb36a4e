package meta

import (
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands on several topics at once. Each is safe to send again.
var (
	// CreateTopics is CreateTopic for each topic in turn. Done.Refusals has those that were not created.
	CreateTopics = define(0x0113, "CreateTopics", createTopics).since(shard.Rules2)
	// DeleteTopics is DeleteTopic for each topic.
	DeleteTopics = define(0x0114, "DeleteTopics", deleteTopics).since(shard.Rules2)
)

func createTopics(e *edit, reqs *[]CreateTopicRequest) error {
	e.refusals = map[int]*fault.Error{}
	for i := range *reqs {
		if err := createTopic(e, &(*reqs)[i]); err != nil {
			e.refusals[i] = fault.From(err)
		}
	}
	return nil
}

func deleteTopics(e *edit, refs *[]TopicRef) error {
	for _, ref := range *refs {
		if t := e.topicWithID(ref.ID); t != nil {
			e.removeTopic(t)
		}
	}
	return nil
}
