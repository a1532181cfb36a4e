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
