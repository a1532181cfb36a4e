package server_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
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

// named reads NAME=VALUE pairs with spaces between.
func named(text string) map[string]string {
	values := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}

func (m *member) wantSettings(want string) {
	m.t.Helper()
	have := must(must(m.Store().Topic(m.t.Context(), "orders")).Settings(m.t.Context()))
	for name, value := range named(want) {
		if have[name] != value {
			m.t.Fatalf("node %d has %s=%s, want %s", m.cfg.NodeID, name, have[name], value)
		}
	}
}

func (m *member) alterDefaults(set string, unset ...string) error {
	service := oncelogv1connect.NewSettingsServiceClient(http.DefaultClient, m.URL())
	_, err := service.AlterDefaults(m.t.Context(), &oncelogv1.AlterDefaultsRequest{Set: named(set), Unset: unset})
	return err
}

// logToFile gives cfg a logger, and returns a function that waits for text in its log.
func logToFile(t *testing.T, cfg *server.Config) (await func(text string)) {
	file := must(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() { check(file.Close()) })
	cfg.Logger = slog.New(slog.NewTextHandler(file, nil))
	return func(text string) {
		t.Helper()
		for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
			if log := string(must(os.ReadFile(file.Name()))); strings.Contains(log, text) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("the log lacks %q:\n%s", text, log)
			}
		}
	}
}

func TestAFlagLeftOutForgetsNothing(t *testing.T) {
	ctx, cfg := t.Context(), server.Config{Settings: named("dedup.window.ms=7d retention.cursors=wait retention.ms=30d")}
	logged := logToFile(t, &cfg)
	m := newMember(t, cfg).start()
	logged("setting=dedup.window.ms from=0 to=604800000")
	must(m.Store().CreateTopic(ctx, "orders", oncelog.TopicOptions{}))
	m.sendOrders(0, 10)
	m.stop()
	check(must(oncelog.Open(m.dir, nil)).Close())

	m.cfg.Settings = nil
	m.start().wantSettings("dedup.window.ms=604800000 retention.cursors=wait retention.ms=-1")
	logged("setting=dedup.window.ms in_force=604800000")
	if stored := m.sendOrders(0, 10); stored != 0 {
		t.Fatalf("%d orders were stored again", stored)
	}

	backup, restored := filepath.Join(t.TempDir(), "backup"), newMember(t, server.Config{})
	check(m.Store().Backup(ctx, backup))
	check(oncelog.Restore(ctx, backup, restored.dir))
	if stored := restored.start().sendOrders(0, 10); stored != 0 {
		t.Fatalf("%d orders were stored again after a restore", stored)
	}

	check(m.alterDefaults("", "dedup.window.ms"))
	logged("setting=dedup.window.ms from=604800000 to=0")
	m.stop()
	m.start().wantSettings("dedup.window.ms=0 retention.cursors=wait")
}

func TestNoMemberMakesTopicsKeepLess(t *testing.T) {
	const kept = "dedup.window.ms=604800000 retention.cursors=wait retention.ms=2592000000 retention.bytes=-1"
	first := foundCluster(t, 1, func(cfg *server.Config) { cfg.Settings = named(kept) })[0]
	must(first.Store().CreateTopic(t.Context(), "orders", oncelog.TopicOptions{}))
	first.sendOrders(0, 10)

	bare, short := joining(t, 2, first), joining(t, 3, first)
	short.cfg.Settings = named("dedup.window.ms=1 retention.ms=1 retention.bytes=1 segment.ms=1h")
	logged := logToFile(t, &short.cfg)
	bare.start().await()
	short.start().await()
	logged("setting=retention.ms given=1 in_force=2592000000")
	first.until(settledOn(1, 2, 3))
	first.stop()

	if stored := bare.sendOrders(0, 11); stored != 1 {
		t.Fatalf("%d orders were stored, want 1", stored)
	}
	bare.wantOrders(11)
	short.wantSettings(kept + " segment.ms=3600000")

	check(bare.alterDefaults("retention.ms=1d", "retention.cursors"))
	short.wantSettings("retention.ms=86400000 retention.cursors=ignore")
}

func TestEnsuringWithFewerOptionsForgetsNothing(t *testing.T) {
	ctx, m := t.Context(), newMember(t, server.Config{}).start()
	must(m.Store().EnsureTopic(ctx, "orders", oncelog.TopicOptions{DedupWindow: time.Hour, Compact: true, Settings: named("retention.cursors=wait")}))
	must(m.Store().EnsureTopic(ctx, "orders", oncelog.TopicOptions{}))
	m.wantSettings("dedup.window.ms=3600000 cleanup.policy=compact retention.cursors=wait")

	must(m.Store().EnsureIDSet(ctx, "mail", oncelog.IDSetOptions{Window: 2400 * time.Hour}))
	must(m.Store().EnsureIDSet(ctx, "mail", oncelog.IDSetOptions{LockTimeout: time.Second}))
	sets := must(oncelogv1connect.NewIDServiceClient(http.DefaultClient, m.URL()).ListIDSets(ctx, &oncelogv1.ListIDSetsRequest{}))
	if got := sets.Sets[0].WindowMs; got != 2400*3600_000 {
		t.Errorf("the window is %d ms", got)
	}
}

func TestAlterConfigsKeepsWhatKafkaLacks(t *testing.T) {
	ctx, m := t.Context(), newMember(t, server.Config{}).start()
	client := must(kgo.NewClient(kgo.SeedBrokers(m.KafkaAddr())))
	defer client.Close()
	replace := func(kind kmsg.ConfigResourceType, name, values string) {
		r := kmsg.AlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
		for name, value := range named(values) {
			r.Configs = append(r.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: &value})
		}
		resp := must((&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{r}}).RequestWith(ctx, client))
		check(kerr.ErrorForCode(resp.Resources[0].ErrorCode))
	}
	must(m.Store().CreateTopic(ctx, "orders", oncelog.TopicOptions{DedupWindow: time.Hour, SegmentBytes: 1 << 20}))
	m.sendOrders(0, 10)
	replace(kmsg.ConfigResourceTypeBroker, "", "retention.cursors=wait log.roll.ms=1000")
	replace(kmsg.ConfigResourceTypeBroker, "", "message.max.bytes=5000")
	replace(kmsg.ConfigResourceTypeTopic, "orders", "retention.ms=86400000")
	m.wantSettings("dedup.window.ms=3600000 retention.cursors=wait retention.ms=86400000 segment.bytes=1073741824 segment.ms=604800000 max.message.bytes=5000")
	if stored := m.sendOrders(0, 10); stored != 0 {
		t.Fatalf("%d orders were stored again", stored)
	}
	replace(kmsg.ConfigResourceTypeTopic, "orders", "dedup.window.ms=0")
	m.wantSettings("dedup.window.ms=0 retention.ms=-1")
}

func wantRefusal(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("%s: got %v, want %q", what, err, want)
	}
}

func TestAServerRefusesSafetyThatItWouldNotGive(t *testing.T) {
	const listener = "listeners=A://127.0.0.1:0 listener.security.protocol.map="
	for values, want := range map[string]string{
		listener + "a:sasl_ssl":                                             "needs --auth, --tls-cert",
		listener + "A:SASL_PLAINTEXT":                                       "needs --auth",
		listener + "A:SSL":                                                  "needs --tls-cert",
		listener + "A:TLS":                                                  "not NAME:PROTOCOL",
		listener + "A:SSL,A:PLAINTEXT":                                      "twice",
		listener + "A:PLAINTEXT,SSL:SSL":                                    "",
		"listeners=SASL_SSL://127.0.0.1:0":                                  "needs --auth",
		"listeners=SSL://127.0.0.1:0":                                       "needs --tls-cert",
		"log.cleaner.enable=false":                                          "cannot be honoured",
		"remote.storage.enable=true":                                        "cannot be honoured",
		"transaction.state.log.min.isr=3":                                   "cannot be honoured",
		"offsets.topic.replication.factor=5":                                "cannot be honoured",
		"min.insync.replicas=3":                                             "cannot be honoured",
		"min.insync.replicas=3 default.replication.factor=5":                "",
		"min.insync.replicas=2 offsets.topic.replication.factor=3":          "",
		"log.flush.interval.messages=1 unclean.leader.election.enable=true": "",
	} {
		s, err := server.Open(t.TempDir(), server.Config{Settings: named(values)})
		if wantRefusal(t, values, err, want); err == nil {
			check(s.Close())
		}
	}
}

func TestATopicRefusesAQuotaThatNoCursorWouldMeet(t *testing.T) {
	ctx, m := t.Context(), newMember(t, server.Config{}).start()
	const quota = "backlog.quota.bytes=1GiB"
	_, err := m.Store().CreateTopic(ctx, "t", oncelog.TopicOptions{Settings: named(quota)})
	wantRefusal(t, "creating", err, "retention.cursors=wait")
	topic := must(m.Store().CreateTopic(ctx, "t", oncelog.TopicOptions{}))
	wantRefusal(t, "altering", topic.Alter(ctx, named(quota)), "retention.cursors=wait")
	check(topic.Alter(ctx, named(quota+" retention.cursors=wait")))

	check(m.alterDefaults("retention.cursors=wait"))
	must(m.Store().CreateTopic(ctx, "u", oncelog.TopicOptions{Settings: named(quota)}))
}

func TestATopicRefusesSafetyThatItWouldNotHave(t *testing.T) {
	ctx, m := t.Context(), newMember(t, server.Config{SyncNever: true}).start()
	topic := must(m.Store().CreateTopic(ctx, "orders", oncelog.TopicOptions{}))
	for _, values := range []string{"min.insync.replicas=3", "flush.messages=1", "flush.ms=100", "remote.storage.enable=TRUE", "message.timestamp.difference.max.ms=1h"} {
		_, err := m.Store().CreateTopic(ctx, "t", oncelog.TopicOptions{Settings: named(values)})
		wantRefusal(t, "creating with "+values, err, "cannot be honoured")
		wantRefusal(t, "altering to "+values, topic.Alter(ctx, named(values)), "cannot be honoured")
		wantRefusal(t, "the default "+values, m.alterDefaults(values), "cannot be honoured")
	}
	check(topic.Alter(ctx, must(topic.Settings(ctx))))

	// As in Kafka, a topic needs no more replicas in sync than it has.
	must(m.Store().CreateTopic(ctx, "one", oncelog.TopicOptions{Replicas: 1, Settings: named("min.insync.replicas=3")}))
	_, err := m.admin().MoveShard(ctx, &oncelogv1.MoveShardRequest{Name: "one", To: []int32{1, 2, 3}})
	wantRefusal(t, "adding replicas", err, "cannot be honoured")

	m.stop()
	m.cfg.SyncNever = false
	check(must(m.start().Store().Topic(ctx, "orders")).Alter(ctx, named("flush.messages=1")))
	m.stop()
	_, err = server.Open(m.dir, server.Config{SyncNever: true})
	wantRefusal(t, "starting unsynced", err, `topic "orders": flush.messages=1 cannot be honoured`)
}

func TestKafkaClientsHearThatACLsNeedAuth(t *testing.T) {
	client := must(kgo.NewClient(kgo.SeedBrokers(newMember(t, server.Config{}).start().KafkaAddr())))
	defer client.Close()
	resp := must((&kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "a", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:b", Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeDeny,
	}}}).RequestWith(t.Context(), client))
	wantRefusal(t, "adding an ACL", kerr.ErrorForCode(resp.Results[0].ErrorCode), "SECURITY_DISABLED")
}
