//go:build linux

package mirror_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/security/auth"
)

const password = "correct-horse-battery"

func withLogins(s *site) {
	check(auth.AddToSeed(vfs.OS(), s.dir, must(auth.NewUser("root", password, true))))
	s.cfg.Auth, s.login = true, []kgo.Opt{kgo.SASL(plain.Auth{User: "root", Pass: password}.AsMechanism())}
}

func loginWith(password string) map[string]string {
	return map[string]string{"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-256", "sasl.username": "root", "sasl.password": password}
}

func (s *site) grant(rules ...kmsg.CreateACLsRequestCreation) {
	for _, r := range must((&kmsg.CreateACLsRequest{Creations: rules}).RequestWith(s.t.Context(), s.kafka())).Results {
		check(kerr.ErrorForCode(r.ErrorCode))
	}
}

func (s *site) acls(c *kgo.Client) (all []string) {
	req := &kmsg.DescribeACLsRequest{ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny}
	resp := must(req.RequestWith(s.t.Context(), c))
	check(kerr.ErrorForCode(resp.ErrorCode))
	for _, r := range resp.Resources {
		for _, a := range r.ACLs {
			all = append(all, fmt.Sprintln(r.ResourceType, r.ResourceName, r.ResourcePatternType, a.Principal, a.Host, a.Operation, a.PermissionType))
		}
	}
	slices.Sort(all)
	return all
}

func TestACLsFollowTheSourceAndItsPasswordIsNeverShown(t *testing.T) {
	p := newPair(t, withLogins)
	const literal, prefixed = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	const allow, deny = kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
	rule := func(kind kmsg.ACLResourceType, name string, pattern kmsg.ACLResourcePatternType, user, host string, permission kmsg.ACLPermissionType) kmsg.CreateACLsRequestCreation {
		return kmsg.CreateACLsRequestCreation{ResourceType: kind, ResourceName: name, ResourcePatternType: pattern,
			Principal: "User:" + user, Host: host, Operation: kmsg.ACLOperationDescribe, PermissionType: permission}
	}
	p.from.grant(
		rule(kmsg.ACLResourceTypeTopic, "orders-", prefixed, "ann", "*", allow), rule(kmsg.ACLResourceTypeTopic, "*", literal, "bob", "10.0.0.1", deny),
		rule(kmsg.ACLResourceTypeGroup, "billing", literal, "*", "*", allow), rule(kmsg.ACLResourceTypeTransactionalId, "app-", prefixed, "ann", "*", deny),
		rule(kmsg.ACLResourceTypeCluster, "kafka-cluster", literal, "ops", "*", allow))

	refusal := p.Create(p.ctx, name, oncelog.MirrorOptions{From: []string{p.from.cfg.Kafka}, ClientConfig: loginWith("not-" + password)})
	wantError(t, refusal, "refused the login")
	p.mirror(oncelog.MirrorOptions{ClientConfig: loginWith(password)})
	from, to := p.from.kafka(), p.to.kafka()
	want(t, "ACLs", len(p.to.acls(to)), 5)
	want(t, "ACLs", p.to.acls(to), p.from.acls(from))

	must((&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{ResourceType: kmsg.ACLResourceTypeGroup,
		ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny}}}).RequestWith(p.ctx, from))
	want(t, "the source's ACLs", len(p.from.acls(from)), 4)
	eventually(t, func() error { return same("ACLs", p.to.acls(to), p.from.acls(from)) })
	status := must(p.Status(p.ctx, name))
	if !slices.ContainsFunc(status.NotCopied, func(n oncelog.NotCopied) bool { return n.Kind == "password" && n.Name == "root" }) {
		t.Errorf("the password is not listed in %+v", status)
	}

	p.from.stop()
	p.awaitState("", "retrying", "")
	if shown := fmt.Sprint(refusal, must(p.List(p.ctx)), p.to.log.String()); strings.Contains(shown, password) {
		t.Errorf("the password is in %s", shown)
	}
}

func topicRule(user, topic string, permission kmsg.ACLPermissionType) kmsg.CreateACLsRequestCreation {
	r := kmsg.CreateACLsRequestCreation{ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: topic, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + user, Host: "*", Operation: kmsg.ACLOperationWrite, PermissionType: permission}
	if prefix, ok := strings.CutSuffix(topic, "*"); ok && prefix != "" {
		r.ResourceName, r.ResourcePatternType = prefix, kmsg.ACLResourcePatternTypePrefixed
	}
	return r
}

func (s *site) allow(user, topic string) {
	s.grant(topicRule(user, topic, kmsg.ACLPermissionTypeAllow))
}

func (s *site) revoke(user string) {
	must((&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{ResourceType: kmsg.ACLResourceTypeAny, Principal: new("User:" + user),
		ResourcePatternType: kmsg.ACLResourcePatternTypeAny, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny}}}).RequestWith(s.t.Context(), s.kafka()))
}

// awaitACLsOf waits until the ACLs name just these users.
func (s *site) awaitACLsOf(users ...string) {
	s.t.Helper()
	c := s.kafka()
	eventually(s.t, func() error {
		var got []string
		for _, line := range s.acls(c) {
			got = append(got, strings.TrimPrefix(strings.Fields(line)[3], "User:"))
		}
		slices.Sort(got)
		return same("the users with ACLs", got, users)
	})
}

func TestClosingAPromotedTopicAtTheSourceDoesNotCloseItHere(t *testing.T) {
	p := newPair(t, withLogins)
	p.from.create("orders", oncelog.TopicOptions{})
	p.from.create("payments", oncelog.TopicOptions{})
	p.from.allow("ann", "orders")
	p.from.allow("bob", "ord*")
	p.from.allow("cy", "payments")
	p.from.allow("di", "*")
	p.mirror(oncelog.MirrorOptions{ClientConfig: loginWith(password)})
	if warnings := fmt.Sprint(p.promote(oncelog.PromoteOptions{Topics: "orders"}).Warnings); !strings.Contains(warnings, "without --auth") {
		t.Errorf("the warnings are %s", warnings)
	}
	p.from.grant(topicRule("everybody", "orders", kmsg.ACLPermissionTypeDeny))
	for _, user := range []string{"ann", "bob", "cy", "di"} {
		p.from.revoke(user)
	}
	p.to.awaitACLsOf("ann", "bob")
}

func TestTheSourcesACLsDoNotOpenALocalTopicOfTheSameName(t *testing.T) {
	p := newPair(t, withLogins)
	p.from.create("orders", oncelog.TopicOptions{})
	p.to.create("orders", oncelog.TopicOptions{})
	p.from.allow("ann", "orders")
	p.from.grant(topicRule("bob", "orders", kmsg.ACLPermissionTypeDeny))
	p.from.create("payments", oncelog.TopicOptions{})
	p.from.allow("cy", "*")
	opts := oncelog.MirrorOptions{From: []string{p.from.cfg.Kafka}, ClientConfig: loginWith(password)}
	if plan := fmt.Sprint(must(p.Preview(p.ctx, name, opts))); !strings.Contains(plan, `local topic "orders"`) || !strings.Contains(plan, `"cy" a right to "orders"`) {
		t.Errorf("the plan is %s", plan)
	}
	p.mirror(opts)
	p.to.awaitACLsOf("bob", "cy")
	if listed := fmt.Sprint(must(p.Status(p.ctx, name)).NotCopied); !strings.Contains(listed, `local topic "orders"`) {
		t.Errorf("not copied are %s", listed)
	}
	check(p.to.Store().DeleteTopic(p.ctx, "orders"))
	p.to.awaitACLsOf("ann", "bob", "cy")
}

func (s *site) setQuota(user string, bytes float64) {
	entry := kmsg.AlterClientQuotasRequestEntry{Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "user", Name: &user}},
		Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: bytes, Remove: bytes == 0}}}
	resp := must((&kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}).RequestWith(s.t.Context(), s.kafka()))
	check(kerr.ErrorForCode(resp.Entries[0].ErrorCode))
}

func (s *site) awaitQuotas(wanted map[string]float64) {
	s.t.Helper()
	c := s.kafka()
	eventually(s.t, func() error {
		got := map[string]float64{}
		for _, entry := range must(new(kmsg.DescribeClientQuotasRequest).RequestWith(s.t.Context(), c)).Entries {
			got[*entry.Entity[0].Name] = entry.Values[0].Value
		}
		return same("quotas", got, wanted)
	})
}

func TestQuotasFollowTheSourceUnlessTheyAreSetHere(t *testing.T) {
	p := newPair(t)
	for _, user := range []string{"changed", "removed", "set-here"} {
		p.from.setQuota(user, 1000)
	}
	p.mirror(oncelog.MirrorOptions{})
	p.to.awaitQuotas(map[string]float64{"changed": 1000, "removed": 1000, "set-here": 1000})
	p.to.setQuota("set-here", 7000)
	p.from.setQuota("set-here", 2000)
	p.from.setQuota("removed", 0)
	p.from.setQuota("changed", 3000)
	p.to.awaitQuotas(map[string]float64{"changed": 3000, "set-here": 7000})
}

func TestAMirrorThatIsMadeAgainFollowsRevocations(t *testing.T) {
	p, opts := newPair(t, withLogins), oncelog.MirrorOptions{ClientConfig: loginWith(password)}
	p.from.create("orders", oncelog.TopicOptions{})
	p.from.allow("ann", "orders")
	p.from.allow("bob", "orders")
	p.from.setQuota("ann", 1000)
	p.mirror(opts)
	p.to.awaitACLsOf("ann", "bob")
	check(p.Delete(p.ctx, name))
	p.to.stop()
	p.to.start()
	p.from.revoke("bob")
	p.from.setQuota("ann", 2000)
	p.mirror(opts)
	p.to.awaitACLsOf("ann")
	p.to.awaitQuotas(map[string]float64{"ann": 2000})
}

func TestAPromotionWarnsOfWhatTheSourceWouldNotList(t *testing.T) {
	p := newPair(t, withLogins, func(s *site) { check(auth.AddToSeed(vfs.OS(), s.dir, must(auth.NewUser("mover", password, false)))) })
	p.from.create("orders", oncelog.TopicOptions{})
	rule, login := topicRule("mover", "orders", kmsg.ACLPermissionTypeAllow), loginWith(password)
	rule.Operation, login["sasl.username"] = kmsg.ACLOperationAll, "mover"
	p.from.grant(rule)
	p.mirror(oncelog.MirrorOptions{ClientConfig: login})
	warnings := fmt.Sprint(p.promote(oncelog.PromoteOptions{}).Warnings)
	if !strings.Contains(warnings, "of its ACLs: all") || !strings.Contains(warnings, "only the groups") {
		t.Errorf("the warnings are %s", warnings)
	}
}
