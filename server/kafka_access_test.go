package server_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/server"
)

func TestKafkaACLFilters(t *testing.T) {
	t.Parallel()
	r := newSecureRig(t, server.Config{})
	r.grant("read topic orders", "read topic *", "read group orders", "read id-set orders")
	c := r.kafka("root")
	defer c.Close()

	prefix := kmsg.CreateACLsRequestCreation{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "ord", ResourcePatternType: kmsg.ACLResourcePatternTypePrefixed,
		Principal: "User:bob", Host: "*", Operation: kmsg.ACLOperationWrite, PermissionType: kmsg.ACLPermissionTypeDeny,
	}
	group, vague := prefix, prefix
	group.Principal, vague.PermissionType = "Group:bob", kmsg.ACLPermissionTypeAny
	var codes []int16
	for _, result := range c.ask(&kmsg.CreateACLsRequest{Version: 3, Creations: []kmsg.CreateACLsRequestCreation{group, prefix, vague}}).(*kmsg.CreateACLsResponse).Results {
		codes = append(codes, result.ErrorCode)
	}
	if !slices.Equal(codes, []int16{42, 0, 42}) {
		t.Fatalf("creating gives the codes %v", codes)
	}

	all := kmsg.DescribeACLsRequest{
		Version: 3, ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
	for want, narrow := range map[string]func(*kmsg.DescribeACLsRequest){
		"[TOPIC * TOPIC orders GROUP orders TOPIC ord]": func(*kmsg.DescribeACLsRequest) {},
		"[TOPIC orders GROUP orders]":                   func(f *kmsg.DescribeACLsRequest) { f.ResourceName = new("orders") },
		"[TOPIC ord]":                                   func(f *kmsg.DescribeACLsRequest) { f.Principal = new("User:bob") },
		"[]":                                            func(f *kmsg.DescribeACLsRequest) { f.Host = new("192.0.2.1") },
		"[TOPIC * TOPIC ord]": func(f *kmsg.DescribeACLsRequest) {
			f.ResourceName, f.ResourcePatternType = new("ordinal"), kmsg.ACLResourcePatternTypeMatch
		},
	} {
		filter := all
		narrow(&filter)
		var got []any
		for _, resource := range c.ask(&filter).(*kmsg.DescribeACLsResponse).Resources {
			got = append(got, resource.ResourceType, resource.ResourceName)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}

	everything := kmsg.DeleteACLsRequestFilter{
		ResourceType: all.ResourceType, ResourcePatternType: all.ResourcePatternType, Operation: all.Operation, PermissionType: all.PermissionType,
	}
	results := c.ask(&kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{}, everything}}).(*kmsg.DeleteACLsResponse).Results
	left := must(r.access.ListACLs(t.Context(), new(oncelogv1.ListACLsRequest))).Acls
	if results[0].ErrorCode != 42 || len(results[1].MatchingACLs) != 4 || len(left) != 1 || left[0].ResourceType != "id-set" {
		t.Errorf("deleting gives %+v, and leaves %v", results, left)
	}
}

func TestKafkaCredentialChangesAreAllOrNoneForEachUser(t *testing.T) {
	t.Parallel()
	c := newSecureRig(t, server.Config{}).kafka("root")
	defer c.Close()
	type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	set := func(name string, mechanism int8, iterations int32) upsertion {
		return upsertion{Name: name, Mechanism: mechanism, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: make([]byte, 32)}
	}
	got := map[string]int16{}
	for _, result := range c.ask(&kmsg.AlterUserSCRAMCredentialsRequest{
		Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{
			{Name: "ann", Mechanism: 1}, {Name: "ann", Mechanism: 2}, {Name: "root", Mechanism: 1}, {Name: "root", Mechanism: 2}, {Name: "absent", Mechanism: 1},
		},
		Upsertions: []upsertion{
			set("good", 1, 4096), set("few", 1, 4095), set("twice", 1, 4096), set("twice", 1, 4096), set("odd", 1, 4096), set("odd", 3, 4096), set("short", 2, 4096),
		},
	}).(*kmsg.AlterUserSCRAMCredentialsResponse).Results {
		got[result.User] = result.ErrorCode
	}
	if want := "map[absent:91 ann:0 few:93 good:0 odd:33 root:44 short:93 twice:92]"; fmt.Sprint(got) != want {
		t.Errorf("the codes are %v, want %s", got, want)
	}
	var users []any
	for _, result := range c.ask(&kmsg.DescribeUserSCRAMCredentialsRequest{}).(*kmsg.DescribeUserSCRAMCredentialsResponse).Results {
		users = append(users, result.User, len(result.CredentialInfos))
	}
	if fmt.Sprint(users) != "[good 1 root 2]" {
		t.Errorf("the users are %v", users)
	}
}
