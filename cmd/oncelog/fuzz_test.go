package main

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// FuzzArguments gives the same text to each parser of a flag's value.
func FuzzArguments(f *testing.F) {
	for _, seed := range []string{
		"1, 2", "7", "tab", "1=a:1,2=[::1]:2", "https://a:1/b/,c", "describe_configs", "id-set",
		"log.retention.hours=1 log.segment.bytes=1MiB", "listeners=A://a:1,B://:2 max.connections=5", "cleanup.policy=compact,delete dedup.id=header:id",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		nodes, _ := parseNodes(text)
		members, _ := parseMembers(text)
		if slices.ContainsFunc(slices.AppendSeq(nodes, maps.Keys(members)), func(id int32) bool { return id < 1 }) {
			t.Fatalf("it names the nodes %v and %v", nodes, members)
		}
		if n, err := parsePartition(text); err == nil && *n < 0 {
			t.Fatalf("it is partition %d", *n)
		}
		if d, err := parseDelimiter(text); err == nil && strings.ContainsRune("\"\r\n", rune(d)) {
			t.Fatalf("it is the delimiter %q", d)
		}
		op, opErr := acl.ParseOperation(text)
		kind, kindErr := acl.ParseType(text)
		if opErr == nil && op.String() == "" || kindErr == nil && kind.String() == "" {
			t.Fatalf("it is operation %d or type %d, which has no name", op, kind)
		}
		if conn, err := apiclient.New(apiclient.Config{Addresses: text}); err == nil { // It connects to nothing until it is used.
			if conn.Close(); strings.Contains(text, "@") {
				t.Fatal("an address holds a user")
			}
		} else if fault.CodeOf(err) != fault.InvalidRequest {
			t.Fatal(err)
		}
		values, err := parseSettings(strings.Split(text, " "))
		if err != nil {
			return
		}
		once, err := settings.ParseBroker(values)
		if err != nil {
			if fault.CodeOf(err) == fault.Internal {
				t.Fatalf("%v has no code", err)
			}
			return
		}
		if twice, err := settings.ParseBroker(once.Given); err != nil || !maps.Equal(once.Given, twice.Given) {
			t.Fatalf("%v became %v, %v", once.Given, twice.Given, err)
		}
	})
}
