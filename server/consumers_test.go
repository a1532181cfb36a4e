package server_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/server"
)

func TestAPatternMatchesOnlyWhatItsMemberMayDescribe(t *testing.T) {
	r := newSecureRig(t, server.Config{SyncNever: true})
	for _, name := range []string{"orders", "orders-secret"} {
		must(r.Store().CreateTopic(t.Context(), name, oncelog.TopicOptions{}))
	}
	ann, root := r.kafka("ann"), r.kafka("root")
	defer ann.Close()
	defer root.Close()
	root.ask(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "consumer.assignment.interval.ms", Value: new("0")}},
	}}})
	describe := func(c rawKafka) kmsg.ConsumerGroupDescribeResponseGroup {
		return c.ask(&kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}).(*kmsg.ConsumerGroupDescribeResponse).Groups[0]
	}
	beat := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: "m", RebalanceTimeoutMillis: 60_000,
		SubscribedTopicRegex: new("orders.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	expectTarget := func(rights []string, want ...string) {
		t.Helper()
		r.grant(append(rights, "read group g")...)
		resp := ann.ask(beat).(*kmsg.ConsumerGroupHeartbeatResponse)
		check(kerr.ErrorForCode(resp.ErrorCode))
		beat.MemberEpoch, beat.SubscribedTopicRegex, beat.Topics = resp.MemberEpoch, nil, nil
		var got []string
		for _, topic := range describe(root).Members[0].TargetAssignment.TopicPartitions {
			got = append(got, topic.Topic)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("with the rights %q the member is to have %q, want %q", rights, got, want)
		}
	}
	expectTarget([]string{"read topic orders"}, "orders")
	expectTarget([]string{"read topic orders", "read topic orders-secret"}, "orders", "orders-secret")
	expectTarget([]string{"read topic orders"}, "orders")

	// The member has yet to give the secret topic up.
	if g := describe(ann); g.ErrorCode != kerr.TopicAuthorizationFailed.Code || len(g.Members) > 0 {
		t.Errorf("a user who may not describe an assigned topic is shown %+v", g)
	}
}
