package oncelog

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// MirrorOptions describes a mirror: a copy of a Kafka or oncelog cluster that keeps its offsets.
type MirrorOptions struct {
	// From holds some of the source's brokers, each HOST:PORT.
	From []string
	// ClientConfig is a Kafka client's properties, for TLS and SASL. Stores are given as PEM text,
	// never as paths: client.ReadKafkaConfig reads a file that names some.
	ClientConfig map[string]string
	// Topics is a regular expression for whole names. The default is all but Kafka's internal topics.
	Topics string
	// Settings are given to each topic, over the source's.
	Settings map[string]string
	// Throttle is the most bytes that each node fetches in a second. The default is no limit.
	Throttle int64
}

// MirrorChange changes those of a mirror's fields that are not nil.
type MirrorChange struct {
	Paused   *bool
	Throttle *int64
	// From and ClientConfig must reach the same cluster as before.
	From         []string
	ClientConfig map[string]string
}

// MirrorStatus is how far a mirror has got.
type MirrorStatus struct {
	Name string
	From []string
	MirrorProgress
	Topics    []MirroredTopic
	NotCopied []NotCopied
}

// MirroredTopic is one topic of a mirror.
type MirroredTopic struct {
	Name string
	MirrorProgress
}

// MirrorProgress is the state of a mirror, or of one of its topics.
type MirrorProgress struct {
	// State is copying, caught_up, retrying, stopped, conflict, paused, promoted or deleted. Cause explains a failure.
	State, Cause string
	// Lag is how many of the source's offsets have yet to be copied, and Bytes how much has been.
	Lag, Bytes int64
	// TimeLeft is an estimate. It is negative while the lag is not falling.
	TimeLeft time.Duration
	// CaughtUp is when the copy last had all that the source had committed, or else when it began.
	CaughtUp time.Time
}

// NotCopied is something of the source's that a mirror leaves out.
type NotCopied struct {
	// Kind is topic, setting, group, acl, quota or password.
	Kind, Name, Reason string
}

// MirrorPlan is what a new mirror would copy.
type MirrorPlan struct {
	Topics       []PlannedTopic
	Groups       []string
	ACLs, Quotas int
	NotCopied    []NotCopied
	Warnings     []string
}

// PlannedTopic is a topic that a mirror would copy. Bytes is -1 if the source does not tell.
type PlannedTopic struct {
	Name           string
	Partitions     int32
	Offsets, Bytes int64
	Settings       map[string]string
}

// MirrorVerification is the result of comparing a mirror's topics with its source's.
type MirrorVerification struct {
	// Records counts those that both sides have.
	Records int64
	// These count the source's offsets that were left out.
	NotYetCopied, DeletedHere int64
	// Differences are the first 20 of DifferenceCount.
	DifferenceCount int64
	Differences     []MirrorDifference
}

// MirrorDifference is a place where a copy is not what its source has. Partition and Offset are -1 for a whole topic.
type MirrorDifference struct {
	Topic     string
	Partition int32
	Offset    int64
	Problem   string
}

// PromoteOptions adjusts [Mirrors.Promote].
type PromoteOptions struct {
	// Topics is a regular expression for whole names. The default is all, which ends the mirror.
	Topics string
	// Force opens the topics as they are, for a source that is gone.
	Force bool
}

// Promoted lists the topics that are open for writing. A warning says, for one, that the source is still being written to.
type Promoted struct {
	Topics, Warnings []string
}

// Mirrors manages a server's mirrors. Listing and Status need the right to describe the cluster,
// and the rest the right to alter it.
type Mirrors interface {
	// Create fails if the source does not answer, and returns as copying begins.
	Create(ctx context.Context, name string, opts MirrorOptions) error
	// Preview makes Create's checks and says what would be copied. It changes nothing.
	Preview(ctx context.Context, name string, opts MirrorOptions) (MirrorPlan, error)
	List(ctx context.Context) ([]MirrorStatus, error)
	Status(ctx context.Context, name string) (MirrorStatus, error)
	Alter(ctx context.Context, name string, change MirrorChange) error
	// Verify compares the committed records that have been copied with the source's. topics is
	// a regular expression for whole names, or empty for all that are not promoted.
	Verify(ctx context.Context, name, topics string) (MirrorVerification, error)
	// Promote waits until the topics have caught up, takes the groups' last positions, and opens them for writing.
	Promote(ctx context.Context, name string, opts PromoteOptions) (Promoted, error)
	// Delete keeps all that has been copied. Topics that were not promoted go on refusing writes.
	Delete(ctx context.Context, name string) error
}

// Mirrors returns the mirrors of a store that client.Dial made. Only a server reaches another
// cluster, so for any other store it fails with [ErrNeedsServer].
func (s *Store) Mirrors() (Mirrors, error) {
	if remote, ok := s.backend.(interface{ Mirrors() Mirrors }); ok {
		return remote.Mirrors(), nil
	}
	return nil, ErrNeedsServer
}

// Errors of mirrors, to test for with errors.Is.
var (
	// ErrNeedsServer means that a call is offered only over a server's API.
	ErrNeedsServer error = fault.New(fault.Unsupported, "mirrors need a server: serve the directory with `oncelog serve` or package server, and reach it with client.Dial")
	// ErrMirrored means that a topic is a mirror's copy, which refuses writes until it is promoted.
	ErrMirrored error = fault.TopicMirrored
)
