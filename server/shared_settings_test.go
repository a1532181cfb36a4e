package server_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/server"
)

const (
	keepLong  = "producer.id.expiration.ms=2592000000 transactional.id.expiration.ms=2592000000 delete.topic.enable=false"
	keepShort = "producer.id.expiration.ms=1 transactional.id.expiration.ms=1 offsets.retention.minutes=1 delete.topic.enable=true"
)

func (m *member) askKafka(req kmsg.Request) kmsg.Response {
	client := must(kgo.NewClient(kgo.SeedBrokers(m.KafkaAddr())))
	defer client.Close()
	return must(client.Request(m.t.Context(), req))
}

func (m *member) wantNodeSettings(want string) {
	m.t.Helper()
	have := map[string]string{}
	for _, c := range m.askKafka(&kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(max(int(m.cfg.NodeID), 1))},
	}}).(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
		if c.Value != nil {
			have[c.Name] = *c.Value
		}
	}
	for name, value := range named(want) {
		if have[name] != value {
			m.t.Fatalf("node %d has %s=%s, want %s", m.cfg.NodeID, name, have[name], value)
		}
	}
}

func TestAFlagLeftOutKeepsTheSharedSettings(t *testing.T) {
	ctx, cfg := t.Context(), server.Config{Settings: named(keepLong)}
	logged := logToFile(t, &cfg)
	m := newMember(t, cfg).start()
	logged("setting=delete.topic.enable from=true to=false")
	topic := must(m.Store().CreateTopic(ctx, "orders", oncelog.TopicOptions{}))
	wantRefusal(t, "setting it on a topic", topic.Alter(ctx, named("delete.topic.enable=true")), "unknown topic setting")
	m.stop()

	m.cfg.Settings = nil
	m.start().wantNodeSettings(keepLong)
	logged("setting=producer.id.expiration.ms in_force=2592000000")
	wantRefusal(t, "deleting", m.Store().DeleteTopic(ctx, "orders"), "delete.topic.enable")
	wantRefusal(t, "a bad value", m.alterDefaults("producer.id.expiration.ms=0"), "at least 1")

	check(m.alterDefaults("producer.id.expiration.ms=60d"))
	replaced := m.askKafka(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker}}})
	check(kerr.ErrorForCode(replaced.(*kmsg.AlterConfigsResponse).Resources[0].ErrorCode))
	m.wantNodeSettings("producer.id.expiration.ms=5184000000")
}

func TestNoMemberLowersTheSharedSettings(t *testing.T) {
	ctx := t.Context()
	first := foundCluster(t, 1, func(cfg *server.Config) { cfg.Settings = named(keepLong + " offsets.retention.minutes=10080") })[0]
	must(first.Store().CreateTopic(ctx, "orders", oncelog.TopicOptions{}))
	short := joining(t, 2, first)
	short.cfg.Settings = named(keepShort)
	logged := logToFile(t, &short.cfg)
	short.start().await()
	logged("setting=transactional.id.expiration.ms given=1 in_force=2592000000")
	short.wantNodeSettings(keepLong + " offsets.retention.minutes=10080")
	wantRefusal(t, "deleting", short.Store().DeleteTopic(ctx, "orders"), "delete.topic.enable")

	check(short.alterDefaults("", "delete.topic.enable"))
	logged("setting=delete.topic.enable from=false to=true")
	check(first.Store().DeleteTopic(ctx, "orders"))
}

func TestOnlyALoweredExpiryIsPreviewedAsALoss(t *testing.T) {
	service := oncelogv1connect.NewSettingsServiceClient(http.DefaultClient, newMember(t, server.Config{}).start().URL())
	change := &oncelogv1.AlterDefaultsRequest{Set: named("transactional.id.expiration.ms=7 producer.id.expiration.ms=7d")}
	res := must(service.PreviewChange(t.Context(), &oncelogv1.PreviewChangeRequest{Change: &oncelogv1.PreviewChangeRequest_Defaults{Defaults: change}}))
	if len(res.Losses) != 1 || !strings.Contains(res.Losses[0], "transactional.id.expiration.ms falls to 7") {
		t.Errorf("got %q", res.Losses)
	}
}

func TestALoweredExpiryReachesPartitionsWithoutARestart(t *testing.T) {
	ctx, m := t.Context(), newMember(t, server.Config{Settings: named(keepLong + " log.retention.check.interval.ms=10")}).start()
	must(m.Store().CreateTopic(ctx, "orders", oncelog.TopicOptions{}))
	client := must(kgo.NewClient(kgo.SeedBrokers(m.KafkaAddr())))
	defer client.Close()
	check(client.ProduceSync(ctx, &kgo.Record{Topic: "orders"}).FirstErr())
	producers := func() int {
		req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "orders", Partitions: []int32{0}}}}
		return len(must(req.RequestWith(ctx, client)).Topics[0].Partitions[0].ActiveProducers)
	}
	if n := producers(); n != 1 {
		t.Fatalf("the partition remembers %d producers, want 1", n)
	}
	check(m.alterDefaults("producer.id.expiration.ms=1"))
	for deadline := time.Now().Add(patience); producers() > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the producer did not expire")
		}
	}
}
