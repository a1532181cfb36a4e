package meta

import (
	"errors"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

func topicRequest(name string, partitions int32) CreateTopicRequest {
	req := CreateTopicRequest{Name: name, Growth: Growth{Partitions: partitions, Limit: 10_000}, Replicas: AutoReplicas, FoldCase: true}
	copy(req.ID[:], name)
	return req
}

func TestEachTopicOfOneChangeHasItsOwnResult(t *testing.T) {
	r := newRig(Node{ID: 1})
	reqs := []CreateTopicRequest{topicRequest("a", 2), topicRequest("A", 1), topicRequest("big", 9999), topicRequest("a-b", 1)}
	data, err := shard.Marshal(reqs)
	must(err)
	for range 2 { // A retry gets the same answer.
		r.index++
		reply, err := r.m.Apply(&shard.Entry{Rules: shard.Rules2, Index: r.index, Op: CreateTopics.Code(), Data: data})
		must(errors.Join(err, r.m.Flush()))
		refusals := reply.(*Done).Refusals
		if len(refusals) != 2 || refusals[1].Code != fault.InvalidTopic || refusals[2].Code != fault.LimitReached {
			t.Fatalf("the refusals are %v", refusals)
		}
		if v := r.View(); v.Topics.Len() != 2 || v.partitions != 3 {
			t.Fatalf("there are %d topics of %d partitions", v.Topics.Len(), v.partitions)
		}
	}
	must(run(r, DeleteTopics, &[]TopicRef{{reqs[0].ID}, {reqs[1].ID}, {reqs[3].ID}}))
	if v := r.View(); v.Topics.Len() != 0 || v.Shards.Len() != 1+2*coordinators {
		t.Fatalf("%d topics and %d shards are left", v.Topics.Len(), v.Shards.Len())
	}
	must(run(r, CreateTopic, &reqs[1]))
}
