package compat

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	quotaEntity    = []kmsg.AlterClientQuotasRequestEntryEntity
	quotaOp        = kmsg.AlterClientQuotasRequestEntryOp
	quotaComponent = kmsg.DescribeClientQuotasRequestComponent
)

func (s *session) alterQuota(entity quotaEntity, ops ...quotaOp) code {
	s.t.Helper()
	return code(call(s, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{Entity: entity, Ops: ops}}}).Entries[0].ErrorCode)
}

// describeQuotas lists what matches a filter, with NAME in the place of name.
func (s *session) describeQuotas(name string, strict bool, filter ...quotaComponent) string {
	s.t.Helper()
	resp := call(s, &kmsg.DescribeClientQuotasRequest{Components: filter, Strict: strict})
	var entries []string
	for _, entry := range resp.Entries {
		var parts []string
		for _, part := range entry.Entity {
			parts = append(parts, words(part.Type, quoted(part.Name)))
		}
		for _, v := range entry.Values {
			parts = append(parts, words(v.Key, v.Value))
		}
		slices.Sort(parts)
		entries = append(entries, "("+strings.Join(parts, ", ")+")")
	}
	slices.Sort(entries)
	return strings.ReplaceAll(words(code(resp.ErrorCode), entries), name, "NAME")
}

// Every entity has a name of the case's own, so that no other case is throttled.
func caseClientQuotas(s *session) {
	name := s.name()
	user, client := quotaEntity{{Type: "user", Name: &name}}, quotaEntity{{Type: "client-id", Name: &name}}
	both, eachClient := slices.Concat(user, client), slices.Concat(user, quotaEntity{{Type: "client-id"}})
	produce := quotaOp{Key: "producer_byte_rate", Value: 1000}
	ofUser := quotaComponent{EntityType: "user", Match: &name}

	s.everyVersion(kmsg.AlterClientQuotas, func(int16) {
		s.note("a user", s.alterQuota(user, produce, quotaOp{Key: "request_percentage", Value: 12.5}))
		s.note("a client ID", s.alterQuota(client, quotaOp{Key: "consumer_byte_rate", Value: 2000}))
		s.note("both", s.alterQuota(both, produce))
		s.note("a user's default client ID", s.alterQuota(eachClient, produce))
	})
	all := func() any { return s.describeQuotas(name, false, ofUser) }
	s.noteSoon("all of the user's", all)
	s.everyVersion(kmsg.DescribeClientQuotas, func(int16) {
		s.note("strictly the user's", s.describeQuotas(name, true, ofUser))
		s.note("the client ID's", s.describeQuotas(name, false, quotaComponent{EntityType: "client-id", Match: &name}))
		s.note("with the default client ID", s.describeQuotas(name, true, ofUser, quotaComponent{EntityType: "client-id", MatchType: kmsg.QuotasMatchTypeDefault}))
		s.note("with any client ID", s.describeQuotas(name, true, ofUser, quotaComponent{EntityType: "client-id", MatchType: kmsg.QuotasMatchTypeAny}))
	})
	anyAddress := quotaComponent{EntityType: "ip", MatchType: kmsg.QuotasMatchTypeAny}
	s.note("a strict filter of nothing", s.describeQuotas(name, true))
	s.note("a filter of addresses", s.describeQuotas(name, false, anyAddress))
	s.note("a filter of an address and a user", s.describeQuotas(name, false, anyAddress, ofUser))
	s.note("a filter with a type twice", s.describeQuotas(name, false, ofUser, ofUser))
	s.note("a filter of an unknown type", s.describeQuotas(name, false, quotaComponent{EntityType: "team", Match: &name}))
	s.note("a filter of no type", s.describeQuotas(name, false, quotaComponent{Match: &name}))
	s.note("an exact match of no name", s.describeQuotas(name, false, quotaComponent{EntityType: "user"}))
	s.note("a default with a name", s.describeQuotas(name, false, quotaComponent{EntityType: "user", MatchType: kmsg.QuotasMatchTypeDefault, Match: &name}))
	s.note("an unknown type of match", s.describeQuotas(name, false, quotaComponent{EntityType: "user", MatchType: 9}))

	other := quotaOp{Key: "consumer_byte_rate", Value: 7}
	s.note("no entity", s.alterQuota(nil, other))
	s.note("an unknown type", s.alterQuota(quotaEntity{{Type: "team", Name: &name}}, other))
	s.note("an empty name", s.alterQuota(quotaEntity{{Type: "user", Name: new("")}}, other))
	s.note("an unknown quota", s.alterQuota(user, quotaOp{Key: "speed", Value: 1}))
	s.note("a quota of addresses", s.alterQuota(user, quotaOp{Key: "connection_creation_rate", Value: 1}))
	s.note("a quota twice", s.alterQuota(user, produce, produce))
	for _, value := range []float64{0, -1, 1.5, 1e19} {
		s.note(words("a byte rate of", value), s.alterQuota(user, quotaOp{Key: other.Key, Value: value}))
	}
	s.note("no change", s.alterQuota(user))
	s.note("only validating", code(call(s, &kmsg.AlterClientQuotasRequest{
		ValidateOnly: true, Entries: []kmsg.AlterClientQuotasRequestEntry{{Entity: user, Ops: []quotaOp{other}}},
	}).Entries[0].ErrorCode))
	s.noteSoon("after those", all)

	for _, entity := range []quotaEntity{user, client, both, eachClient} {
		s.note("removing", s.alterQuota(entity, quotaOp{Key: produce.Key, Remove: true}, quotaOp{Key: other.Key, Remove: true}))
	}
	s.noteSoon("what is left", all)
}
