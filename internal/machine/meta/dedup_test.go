package meta

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

func runByRules1[Req any](r *rig, c Command[Req], req *Req) error {
	data, err := shard.Marshal(req)
	must(err)
	r.index++
	reply, err := r.m.Apply(&shard.Entry{Rules: shard.Rules1, Index: r.index, Op: c.Code(), Data: data, Wall: 1e18})
	must(errors.Join(err, r.m.Flush()))
	refusal, _ := reply.(error)
	return refusal
}

func TestTopicsOfTheFirstRulesAreUpgraded(t *testing.T) {
	r, err := emptyRig(nil)
	must(err)
	must(runByRules1(r, Bootstrap, &BootstrapRequest{Nodes: []Node{{ID: 1}}, Key: idstore.Key{Generation: 1, Secret: [16]byte{7}}}))
	must(runByRules1(r, SetNodeDefaults, &settings.Values{"dedup.window.ms": "1000"}))
	create := func(name string, values settings.Values) error {
		req := &CreateTopicRequest{Name: name, Growth: Growth{Partitions: 1, Limit: 10}, Replicas: 1, Settings: values}
		copy(req.ID[:], name)
		return runByRules1(r, CreateTopic, req)
	}
	of := func(name string) *settings.Topic { return &r.View().Topics.Get(name).Settings }
	must(create("parts", settings.Values{"dedup.id": "header:a,header:b"}))
	must(create("comma", settings.Values{"dedup.id": "header:a,b"}))
	must(create("app-repartition", nil))
	for _, values := range []settings.Values{
		{"dedup.id": "json:id"}, {"dedup.id": "key,header:a"}, {"dedup.missing": "store"},
		{"max.message.bytes": "104857600"}, {"remote.copy.lag.ms": "0"}, {"max.decompressed.message.bytes": "9"}, {"max.connections": "9"},
	} {
		alter := &AlterRequest{Changes: Changes(values)}
		if create("new", values) == nil || runByRules1(r, AlterDefaults, alter) == nil || runByRules1(r, SetNodeDefaults, &values) == nil {
			t.Errorf("the first rules took %v", values)
		}
	}
	if s := of("parts"); s.DedupHeader != "a,header:b" || s.DedupParts != nil || of("app-repartition").DedupWindowMs != 1000 {
		t.Errorf("the first rules gave %+v and %+v", s, of("app-repartition"))
	}

	must(run(r, Upgrade, &shard.None{}))
	if len(of("parts").DedupParts) != 2 || of("comma").DedupHeader != "a,b" || of("app-repartition").DedupWindowMs != 0 {
		t.Errorf("the upgrade gave %+v, %+v and %+v", of("parts"), of("comma"), of("app-repartition"))
	}
	must(run(r, AlterDefaults, &AlterRequest{Changes: Changes(settings.Values{"retention.ms": "1000"})}))
	if err := r.create("again", 1, 1, settings.Values{"dedup.id": "header:a,b"}); !errors.Is(err, fault.InvalidSetting) {
		t.Errorf("a list with a bad part gave %v", err)
	}
}

func TestADefaultWindowSkipsTheTopicsOfStreamsAndConnect(t *testing.T) {
	r := newRig(Node{ID: 1})
	must(run(r, SetNodeDefaults, &settings.Values{"dedup.window.ms": "1000"}))
	compact := settings.Values{"cleanup.policy": "compact"}
	for _, c := range []struct {
		name   string
		values settings.Values
		want   string
	}{
		{"app-KSTREAM-AGGREGATE-STATE-STORE-0000000003-repartition", nil, "0"},
		{"app-KTABLE-FK-JOIN-SUBSCRIPTION-RESPONSE-0000000014-topic", nil, "0"},
		{"app-join-subscription-registration-topic", nil, "0"},
		{"app-counts-changelog", settings.Values{"cleanup.policy": "compact,delete"}, "0"},
		{"connect-offsets", compact, "0"},
		{"docker-connect-cluster-status", compact, "0"},
		{"mm2-offset-syncs.east.internal", compact, "0"},
		{"chosen-repartition", settings.Values{"dedup.window.ms": "5"}, "5"},
		{"product-changelog", nil, "1000"},
		{"order-status", compact, "1000"},
		{"disconnect-status", compact, "1000"},
	} {
		must(r.create(c.name, 1, 1, c.values))
		topic := r.View().Topics.Get(c.name)
		all := r.View().DescribeTopic(topic)
		shown := all[slices.IndexFunc(all, func(s Setting) bool { return s.Name == dedupWindow })].Value
		if got := fmt.Sprint(topic.Settings.DedupWindowMs); got != c.want || shown != c.want {
			t.Errorf("%s has a window of %s, shown as %s, want %s", c.name, got, shown, c.want)
		}
	}
}
