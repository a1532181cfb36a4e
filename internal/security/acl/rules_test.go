package acl

import "testing"

func TestRules(t *testing.T) {
	rules := List(nil).With([]Rule{
		{User: "ann", Host: Everyone, Op: Write, Type: TypeTopic, Name: "orders", Prefixed: true},
		{User: "ann", Host: Everyone, Op: Write, Type: TypeTopic, Name: "orders-audit", Deny: true},
		{User: "ann", Host: "192.0.2.1", Op: All, Type: TypeTopic, Name: "local"},
		{User: Everyone, Host: Everyone, Op: Read, Type: TypeTopic, Name: "news"},
		{User: Everyone, Host: "192.0.2.9", Op: All, Type: TypeTopic, Name: Everyone, Deny: true},
		{User: "bob", Host: Everyone, Op: AlterConfigs, Type: TypeTopic, Name: Everyone},
		{User: "cat", Host: Everyone, Op: Write, Type: TypeTopic, Name: "ab", Prefixed: true},
		{User: "cat", Host: Everyone, Op: All, Type: TypeTopic, Name: "a", Prefixed: true, Deny: true},
	})
	for _, c := range []struct {
		user, host string
		op         Operation
		on         Resource
		want       bool
	}{
		{"ann", "::1", Write, Topic("orders"), true},
		{"ann", "::1", Write, Topic("orders-eu"), true},
		{"ann", "::1", Write, Topic("order"), false},
		{"ann", "::1", Write, IDSet("orders"), false},
		{"ann", "::1", Read, Topic("orders"), false},
		{"ann", "::1", Describe, Topic("orders"), true},
		{"ann", "::1", DescribeConfigs, Topic("orders"), false},
		{"ann", "::1", Write, Topic("orders-audit"), false},
		{"ann", "::1", Describe, Topic("orders-audit"), true},
		{"ann", "::1", Write, Topic(Everyone), false},
		{"ann", "::1", Delete, Topic("local"), false},
		{"ann", "192.0.2.1", Delete, Topic("local"), true},
		{"ann", "192.0.2.9", Write, Topic("orders"), false},
		{"an", "::1", Write, Topic("orders"), false},
		{"dan", "::1", Read, Topic("news"), true},
		{"bob", "::1", DescribeConfigs, Topic("any"), true},
		{"bob", "::1", Describe, Topic("any"), false},
	} {
		if got := rules.Allow(&Principal{User: c.user, Host: c.host}, c.op, c.on); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	for p, want := range map[Principal]bool{
		{User: "ann", Host: "::1"}: true, {User: "ann", Host: "192.0.2.9"}: false, {User: "bob", Host: "::1"}: false, {User: "cat", Host: "::1"}: false,
	} {
		if got := rules.AllowSome(&p, Write, TypeTopic); got != want {
			t.Errorf("%v may write to some topic: %v", p, got)
		}
	}
	if again := rules.With(rules); len(again) != len(rules) {
		t.Errorf("adding the same %d rules makes %d", len(rules), len(again))
	}
}

func TestCanonical(t *testing.T) {
	good := Rule{User: "ann", Host: "::ffff:192.0.2.1", Op: Read, Type: TypeTopic, Name: "t"}
	if r, err := good.Canonical(); err != nil || r.Host != "192.0.2.1" {
		t.Errorf("got %+v, %v", r, err)
	}
	for i, spoil := range []func(*Rule){
		func(r *Rule) { r.User = "" }, func(r *Rule) { r.Host = "localhost" }, func(r *Rule) { r.Op = 1 },
		func(r *Rule) { r.Type = 1 }, func(r *Rule) { r.Name = "" }, func(r *Rule) { r.Type = TypeCluster },
	} {
		bad := good
		spoil(&bad)
		if _, err := bad.Canonical(); err == nil {
			t.Errorf("rule %d, %+v, passes", i, bad)
		}
	}
}
