package broker

import (
	"context"
	"net"
	"strconv"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// mirrorOps manages mirrors. Changing one needs the right to alter the cluster, and seeing one the right to describe it.
type mirrorOps struct {
	*topicOps
	runner atomic.Pointer[MirrorRunner]
}

// MirrorRunner reaches mirrors' sources. It is package mirror, which only a server links.
type MirrorRunner interface {
	// Identify checks a mirror's definition against its source, and returns the source's cluster ID.
	Identify(ctx context.Context, m *meta.Mirror) (cluster string, err error)
	// Follow brings the topics, settings, positions and ACLs into line with the source's once.
	Follow(ctx context.Context, m *meta.Mirror) (*node.MirrorSurvey, error)
	// Finish waits until the topics have caught up, takes the last positions, and then calls open.
	Finish(ctx context.Context, m *meta.Mirror, topics []*meta.Topic, open func() error) (warnings []string, err error)
}

// RunMirrorsWith gives the broker its way to mirrors' sources.
func (b *mirrorOps) RunMirrorsWith(r MirrorRunner) { b.runner.Store(&r) }

func (b *mirrorOps) mirrorRunner() (MirrorRunner, error) {
	if r := b.runner.Load(); r != nil {
		return *r, nil
	}
	return nil, fault.New(fault.Unsupported, "only a server reaches a mirror's source; run `oncelog serve` on this directory")
}

// Limits on a mirror's definition.
const (
	MirrorBrokersMax = 100
	// MirrorBytesMax bounds its pattern and its client's properties together, certificates included.
	MirrorBytesMax = 1 << 20
)

// NewMirror describes a mirror to create. Its fields are as in meta.Mirror.
type NewMirror struct {
	Name           string
	Brokers        []string
	Client         meta.ClientProperties
	Topics         string
	Settings       settings.Values
	BytesPerSecond int64
}

// CheckMirror makes all of CreateMirror's checks, and returns the mirror as it would be stored. It
// changes nothing. The result holds secrets, and must not be sent on.
func (b *mirrorOps) CheckMirror(ctx context.Context, n NewMirror) (*meta.Mirror, error) {
	v, err := b.viewForMirrors(ctx, acl.Alter)
	if err != nil {
		return nil, err
	}
	if err := shard.Require(b.router.Rules(), shard.Rules2, "a mirror"); err != nil {
		return nil, err
	}
	m := &meta.Mirror{Name: n.Name, ID: newUUID(), Brokers: n.Brokers, Client: n.Client, Topics: n.Topics, Settings: n.Settings, BytesPerSecond: n.BytesPerSecond}
	tried, err := meta.CreateMirror.Try(v, m)
	if err != nil {
		return nil, err
	}
	m = tried.Mirrors[m.Name]
	if err := b.node.CheckPromises(nil, v.Given(m.Settings), b.Settings().DefaultReplicationFactor); err != nil {
		return nil, err
	}
	if m.Cluster, err = b.identify(ctx, m); err != nil {
		return nil, err
	}
	if m.Cluster == b.ClusterID() {
		return nil, fault.New(fault.InvalidRequest, "%s is this cluster itself; give the address of the one to copy from", m.Brokers[0])
	}
	return m, nil
}

// identify checks a definition, and returns the ID of the cluster that it reaches.
func (b *mirrorOps) identify(ctx context.Context, m *meta.Mirror) (string, error) {
	if err := checkDefinition(m); err != nil {
		return "", err
	}
	runner, err := b.mirrorRunner()
	if err != nil {
		return "", err
	}
	return runner.Identify(ctx, m)
}

func checkDefinition(m *meta.Mirror) error {
	size := len(m.Topics)
	for name, value := range m.Client {
		size += len(name) + len(value)
	}
	switch {
	case len(m.Brokers) == 0 || len(m.Brokers) > MirrorBrokersMax:
		return fault.New(fault.InvalidRequest, "a mirror needs from 1 to %d of its source's brokers, not %d", MirrorBrokersMax, len(m.Brokers))
	case size > MirrorBytesMax:
		return fault.New(fault.RequestTooLarge, "the mirror's pattern and client properties take %d bytes, over the limit of %d", size, MirrorBytesMax)
	case m.BytesPerSecond < 0:
		return fault.New(fault.InvalidRequest, "a mirror's throttle cannot be negative; 0 is no limit")
	}
	for i, address := range m.Brokers {
		// The address is not shown, since a mistaken one may be a URL with a password.
		_, port, err := net.SplitHostPort(address)
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || len(address) > 300 {
			return fault.New(fault.InvalidRequest, "broker %d of the source is not given as HOST:PORT", i+1)
		}
	}
	return nil
}

// CreateMirror starts a mirror of a source that answers, and returns once it has tried to create the source's topics.
// It goes on with the topics of a deleted mirror that had the same source.
func (b *mirrorOps) CreateMirror(ctx context.Context, n NewMirror) (*MirrorStatus, error) {
	m, err := b.CheckMirror(ctx, n)
	if err != nil {
		return nil, err
	}
	if err := node.Command(ctx, b.node, meta.CreateMirror, m); err != nil {
		return nil, err
	}
	if runner, err := b.mirrorRunner(); err == nil {
		_, _ = runner.Follow(acl.Trusted(ctx), m) // The mirror goes on trying, and its status shows the failure.
	}
	return b.mirrorStatus(ctx, b.View(), m.Name)
}

func (b *mirrorOps) viewForMirrors(ctx context.Context, op acl.Operation) (*meta.View, error) {
	if err := b.Authorize(ctx, op, acl.Cluster); err != nil {
		return nil, err
	}
	return b.FreshView(ctx)
}

// MirrorDefinition returns a stored mirror to a caller who may alter the cluster. It holds secrets, and must not be sent on.
func (b *mirrorOps) MirrorDefinition(ctx context.Context, name string) (*meta.Mirror, error) {
	v, err := b.viewForMirrors(ctx, acl.Alter)
	if err != nil {
		return nil, err
	}
	return v.Mirror(name)
}

// MirrorChange changes those of a mirror's fields that are not nil.
type MirrorChange struct {
	Paused         *bool
	BytesPerSecond *int64
	// Brokers and Client must reach the same cluster as before. Client replaces all the properties.
	Brokers []string
	Client  meta.ClientProperties
}

// AlterMirror changes a mirror. Once it has returned from pausing one, nothing more is stored in its topics.
func (b *mirrorOps) AlterMirror(ctx context.Context, name string, c MirrorChange) error {
	m, err := b.MirrorDefinition(ctx, name)
	if err != nil {
		return err
	}
	req := &meta.MirrorAlteration{Mirror: m.Ref(), Paused: c.Paused, BytesPerSecond: c.BytesPerSecond, Brokers: c.Brokers}
	if c.Client != nil {
		req.Client = &c.Client
	}
	tried, err := meta.AlterMirror.Try(b.View(), req)
	if err == nil {
		err = checkDefinition(tried.Mirrors[name])
	}
	if err != nil {
		return err
	}
	if len(c.Brokers) > 0 || c.Client != nil {
		if cluster, err := b.identify(ctx, tried.Mirrors[name]); err != nil {
			return err
		} else if cluster != m.Cluster {
			return fault.New(fault.InvalidRequest, "those brokers are of cluster %.100q, and mirror %q copies cluster %.100q", cluster, name, m.Cluster)
		}
	}
	v, err := node.Change(ctx, b.node, meta.AlterMirror, req, false)
	if err != nil || c.Paused == nil {
		return err
	}
	return b.node.AwaitConfigured(ctx, v, v.MirroredTopics(name)...)
}

// PauseMirror stops a mirror from contacting its source. Its topics still refuse writes.
func (b *mirrorOps) PauseMirror(ctx context.Context, name string) error {
	return b.AlterMirror(ctx, name, MirrorChange{Paused: new(true)})
}

// ResumeMirror has a paused mirror go on from where it was.
func (b *mirrorOps) ResumeMirror(ctx context.Context, name string) error {
	return b.AlterMirror(ctx, name, MirrorChange{Paused: new(false)})
}

// DeleteMirror removes a mirror and its secrets, and keeps all that it has copied. It returns the topics
// that were not promoted. They refuse writes until PromoteMirror is forced under the same name, and a
// new mirror of the same source goes on with them.
func (b *mirrorOps) DeleteMirror(ctx context.Context, name string) (notPromoted []string, err error) {
	m, err := b.MirrorDefinition(ctx, name)
	if err != nil {
		return nil, err
	}
	v, err := node.Change(ctx, b.node, meta.DeleteMirror, new(m.Ref()), false)
	if err != nil {
		return nil, err
	}
	topics := v.MirroredTopics(name)
	return topicNames(topics), b.node.AwaitConfigured(ctx, v, topics...)
}

// checkWritable refuses a partition of a mirrored topic. This node may not have heard of a promotion yet.
func (b *core) checkWritable(ctx context.Context, p Partition) error {
	if t := b.View().Topics.Get(p.Topic); t == nil || t.Mirrored == nil {
		return nil
	}
	v, err := b.FreshView(ctx)
	if err != nil {
		return err
	}
	if t := v.Topics.Get(p.Topic); t != nil {
		return b.node.CountRefusal(p.Topic, t.CheckWritable())
	}
	return nil
}

func topicNames(topics []*meta.Topic) []string {
	names := make([]string, len(topics))
	for i, t := range topics {
		names[i] = t.Name
	}
	return names
}

// SourceTopic is a topic as a mirror's source has it.
type SourceTopic struct {
	Name       string
	ID         meta.UUID
	Partitions int32
	Settings   settings.Values
}

// MirrorTopics creates a mirror's topics, or brings them into line with the source's. It returns each one's own error.
func (b *mirrorOps) MirrorTopics(ctx context.Context, m *meta.Mirror, topics []SourceTopic) ([]error, error) {
	if err := b.Authorize(ctx, acl.Alter, acl.Cluster); err != nil {
		return nil, err
	}
	errs, req := make([]error, len(topics)), &meta.MirrorTopicsRequest{Mirror: m.Ref()}
	var positions []int // of each of the request's topics among topics
	for i, t := range topics {
		var create *meta.CreateTopicRequest
		if create, errs[i] = b.createRequest(ctx, NewTopic{Name: t.Name, Partitions: t.Partitions, Replicas: Default, Settings: t.Settings}); errs[i] != nil {
			continue
		}
		// A topic that is refused is offered again at each survey, so that must cost no write.
		one := meta.TopicAtSource{ID: t.ID, Create: *create}
		if errs[i] = b.View().TryMirroring(m, &one); errs[i] == nil {
			req.Topics, positions = append(req.Topics, one), append(positions, i)
		}
	}
	if len(positions) == 0 {
		return errs, nil
	}
	refusals, v, err := node.ChangeItems(ctx, b.node, meta.MirrorTopics, req)
	if err != nil {
		return nil, err
	}
	var changed []*meta.Topic
	for k, i := range positions {
		if refusals[k] != nil {
			errs[i] = refusals[k]
		} else if t := v.Topics.Get(topics[i].Name); t != nil {
			changed = append(changed, t)
		}
	}
	return errs, b.node.AwaitConfigured(ctx, v, changed...)
}
