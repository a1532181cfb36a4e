package acl

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
)

var operationNames = map[Operation]string{
	All: "all", Read: "read", Write: "write", Create: "create", Delete: "delete", Alter: "alter", Describe: "describe",
	ClusterAction: "cluster-action", DescribeConfigs: "describe-configs", AlterConfigs: "alter-configs", IdempotentWrite: "idempotent-write",
}

var typeNames = map[ResourceType]string{
	TypeTopic: "topic", TypeGroup: "group", TypeCluster: "cluster", TypeTxn: "transactional-id", TypeIDSet: "id-set",
}

var denials = map[ResourceType]fault.Code{
	TypeTopic: fault.TopicDenied, TypeGroup: fault.GroupDenied, TypeCluster: fault.ClusterDenied, TypeTxn: fault.TxnDenied, TypeIDSet: fault.IDSetDenied,
}

func (op Operation) String() string { return operationNames[op] }

func (t ResourceType) String() string { return typeNames[t] }

// ParseOperation reads an operation's name, as we or Kafka's tools spell it.
func ParseOperation(name string) (Operation, error) {
	return parse(operationNames, "an operation", name)
}

// ParseType reads the name of a type of resource.
func ParseType(name string) (ResourceType, error) {
	return parse(typeNames, "a type of resource", name)
}

func parse[T comparable](names map[T]string, what, name string) (none T, err error) {
	bare := strings.NewReplacer("-", "", "_", "").Replace
	for value, known := range names {
		if strings.EqualFold(bare(known), bare(name)) {
			return value, nil
		}
	}
	return none, fault.New(fault.InvalidRequest, "%.100q is not %s; use one of %s", name, what, strings.Join(slices.Sorted(maps.Values(names)), ", "))
}

// Denied returns the refusal of an operation, which names the right that is missing.
func Denied(p *Principal, op Operation, on Resource) error {
	what := "the cluster"
	if on.Type != TypeCluster {
		what = fmt.Sprintf("%s %.260q", on.Type, on.Name)
	}
	return fault.New(denials[on.Type], "user %s lacks the right to %s on %s; an admin can give it with `oncelog acl add`", p.User, op, what)
}
