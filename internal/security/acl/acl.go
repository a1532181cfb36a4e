package acl

import (
	"context"
	"time"
)

// Operation is what a caller asks to do. The numbers are Kafka's, and are stored.
type Operation int8

// The operations.
const (
	All             Operation = 2
	Read            Operation = 3
	Write           Operation = 4
	Create          Operation = 5
	Delete          Operation = 6
	Alter           Operation = 7
	Describe        Operation = 8
	ClusterAction   Operation = 9
	DescribeConfigs Operation = 10
	AlterConfigs    Operation = 11
	IdempotentWrite Operation = 12
)

// ResourceType is a kind of thing that rights are given on. The numbers are stored,
// and but for TypeIDSet they are Kafka's.
type ResourceType int8

// The types of resource.
const (
	TypeTopic   ResourceType = 2
	TypeGroup   ResourceType = 3
	TypeCluster ResourceType = 4
	TypeTxn     ResourceType = 5
	TypeIDSet   ResourceType = 100
)

// Resource is one thing that rights are given on.
type Resource struct {
	Type ResourceType
	Name string
}

// Cluster is the cluster as a whole.
var Cluster = Resource{TypeCluster, "kafka-cluster"}

// Topic is the resource of a topic.
func Topic(name string) Resource { return Resource{TypeTopic, name} }

// Group is the resource of a consumer group or cursor.
func Group(name string) Resource { return Resource{TypeGroup, name} }

// Txn is the resource of a transactional ID.
func Txn(name string) Resource { return Resource{TypeTxn, name} }

// IDSet is the resource of an ID set.
func IDSet(name string) Resource { return Resource{TypeIDSet, name} }

// Principal is a caller who came over the network. An empty User has not logged in.
type Principal struct {
	User string
	Host string
	// Stamp is the user's at the login, which lasts only while the user still has it.
	Stamp string
	// Session ends when a browser's session does. It is nil for other logins.
	Session context.Context
	// External says that a token or a certificate gave the name, and no password.
	External bool
	// Expires is when the login ends. Zero is never.
	Expires time.Time
}

// Expired reports whether the login's time is up.
func (p *Principal) Expired() bool { return !p.Expires.IsZero() && time.Until(p.Expires) <= 0 }

type principalKey struct{}

// WithPrincipal returns a context whose operations are checked against p's rights.
func WithPrincipal(ctx context.Context, p *Principal) context.Context {
	return context.WithValue(ctx, principalKey{}, p)
}

// Trusted returns a context whose operations are not checked, for work that the
// server does on behalf of an operation that has been.
func Trusted(ctx context.Context) context.Context { return WithPrincipal(ctx, nil) }

// PrincipalOf returns the caller, or nil for the process itself, which may do anything.
func PrincipalOf(ctx context.Context) *Principal {
	p, _ := ctx.Value(principalKey{}).(*Principal)
	return p
}
