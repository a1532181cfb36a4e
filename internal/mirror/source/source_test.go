package source

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/settings"
)

func TestPatternsMatchWholeNamesAndNoInternalTopic(t *testing.T) {
	names := []string{"a", "ab", "ba", "app-counts-changelog", "_schemas", "__consumer_offsets", "__remote_log_metadata"}
	for pattern, want := range map[string]string{
		"": "a ab ba app-counts-changelog _schemas", ".*": "a ab ba app-counts-changelog _schemas", "a": "a", "a|ab": "a ab", "^a.*?$": "a ab app-counts-changelog",
	} {
		chosen, err := Select(pattern)
		var got []string
		for _, name := range names {
			if chosen.Has(name) {
				got = append(got, name)
			}
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q chose %v, %v", pattern, got, err)
		}
	}
}

func TestSettingsInEffect(t *testing.T) {
	const before, after, skew = "message.timestamp.before.max.ms", "message.timestamp.after.max.ms", "message.timestamp.difference.max.ms"
	for text, want := range map[string]struct {
		values settings.Values
		left   string
	}{
		"retention.ms=604800000 retention.bytes=-1 dedup.window.ms=0": {settings.Values{"retention.ms": "604800000", "retention.bytes": "-1"}, ""},
		"*dedup.window.ms=5 *min.insync.replicas=3 flush.ms=1":        {settings.Values{"dedup.window.ms": "5"}, "min.insync.replicas of t;"},
		"*confluent.value.schema.validation=true confluent.tier=x":    {settings.Values{}, "confluent.value.schema.validation of t;"},
		skew + "=" + noLimit: {settings.Values{before: noLimit, after: noLimit}, ""},
		skew + "=5 " + before + "=" + noLimit + " " + after + "=7": {settings.Values{before: "5", after: "7"}, ""},
	} {
		var configs []config
		for pair := range strings.FieldsSeq(text) {
			name, value, _ := strings.Cut(pair, "=")
			c := config{Name: strings.TrimPrefix(name, "*"), Value: &value, Source: kmsg.ConfigSourceDefaultConfig}
			if c.Name != name {
				c.Source = kmsg.ConfigSourceDynamicTopicConfig
			}
			configs = append(configs, c)
		}
		left, names := leftOut{}, ""
		got, err := topicSettings("t", configs, left)
		for _, s := range left.list() {
			names += s.Name + ";"
		}
		if err != nil || !maps.Equal(got, want.values) || names != want.left {
			t.Errorf("%s: got %v without %q, %v", text, got, names, err)
		}
	}
}

func TestNoACLAllowsMoreThanAtTheSource(t *testing.T) {
	type entry = kmsg.DescribeACLsResponseResourceACL
	const allow, deny, literal = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny, kmsg.ACLResourcePatternTypeLiteral
	rules, skipped := rulesOf([]kmsg.DescribeACLsResponseResource{
		{ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "pay", ResourcePatternType: kmsg.ACLResourcePatternTypePrefixed, ACLs: []entry{
			{Principal: "User:*", Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: allow},
			{Principal: "User:ann", Host: "*", Operation: kmsg.ACLOperationWrite, PermissionType: allow},
		}},
		{ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "payroll", ResourcePatternType: literal, ACLs: []entry{
			{Principal: "Group:interns", Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: deny},
		}},
		{ResourceType: kmsg.ACLResourceTypeDelegationToken, ResourceName: "t", ResourcePatternType: literal, ACLs: []entry{
			{Principal: "User:ann", Host: "*", Operation: kmsg.ACLOperationDescribe, PermissionType: allow},
		}},
	})
	if got := fmt.Sprint(rules); got != "[{ann * write false topic pay true}]" || len(skipped) != 3 {
		t.Errorf("copied %s, and left out %v", got, skipped)
	}
}
