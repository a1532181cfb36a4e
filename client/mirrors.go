package client

import (
	"context"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/mirror/clientconfig"
)

// ReadKafkaConfig reads a Kafka client's properties file, and the JKS, PKCS12 or PEM stores that it
// names. It returns options with ClientConfig set, and From if the file has bootstrap.servers.
func ReadKafkaConfig(path string) (opts oncelog.MirrorOptions, err error) {
	opts.From, opts.ClientConfig, err = clientconfig.Load(path)
	return opts, err
}

type mirrors struct {
	client  *remote
	service oncelogv1connect.MirrorServiceClient
}

func (c *remote) Mirrors() oncelog.Mirrors {
	return mirrors{c, apiclient.Stub(c.conn, oncelogv1connect.NewMirrorServiceClient)}
}

func mirrorSpec(name string, o oncelog.MirrorOptions) *oncelogv1.MirrorSpec {
	return &oncelogv1.MirrorSpec{Name: name, Brokers: o.From, Client: o.ClientConfig, Topics: o.Topics, Settings: o.Settings, ThrottleBytes: o.Throttle}
}

// Create is not retried. After a failure to reach the source, a retry could take another's mirror of that name for its own.
func (m mirrors) Create(ctx context.Context, name string, opts oncelog.MirrorOptions) error {
	_, err := m.service.CreateMirror(ctx, &oncelogv1.CreateMirrorRequest{Spec: mirrorSpec(name, opts)})
	return err
}

func (m mirrors) Preview(ctx context.Context, name string, opts oncelog.MirrorOptions) (oncelog.MirrorPlan, error) {
	res, err := m.service.PreviewMirror(ctx, &oncelogv1.PreviewMirrorRequest{Spec: mirrorSpec(name, opts)})
	plan := oncelog.MirrorPlan{ACLs: len(res.GetAcls()), Quotas: len(res.GetQuotas()), NotCopied: notCopied(res.GetNotCopied()), Warnings: res.GetWarnings()}
	for _, t := range res.GetTopics() {
		plan.Topics = append(plan.Topics, oncelog.PlannedTopic{Name: t.Name, Partitions: t.Partitions, Offsets: t.Offsets, Bytes: t.Bytes, Settings: t.Settings})
	}
	for _, g := range res.GetGroups() {
		plan.Groups = append(plan.Groups, g.Name)
	}
	return plan, err
}

func (m mirrors) List(ctx context.Context) (all []oncelog.MirrorStatus, err error) {
	res, err := apiclient.Call(ctx, m.client.conn, m.service.ListMirrors, &oncelogv1.ListMirrorsRequest{})
	for _, one := range res.GetMirrors() {
		all = append(all, mirrorStatus(one))
	}
	return all, err
}

func (m mirrors) Status(ctx context.Context, name string) (oncelog.MirrorStatus, error) {
	res, err := apiclient.Call(ctx, m.client.conn, m.service.DescribeMirror, &oncelogv1.DescribeMirrorRequest{Name: name})
	if err != nil {
		return oncelog.MirrorStatus{}, err
	}
	return mirrorStatus(res.Mirror), nil
}

func (m mirrors) Alter(ctx context.Context, name string, c oncelog.MirrorChange) error {
	_, err := apiclient.Call(ctx, m.client.conn, m.service.AlterMirror, &oncelogv1.AlterMirrorRequest{
		Name: name, Paused: c.Paused, ThrottleBytes: c.Throttle, Brokers: c.From, Client: c.ClientConfig, ClearClient: c.ClientConfig != nil,
	})
	return err
}

func (m mirrors) Verify(ctx context.Context, name, topics string) (oncelog.MirrorVerification, error) {
	res, err := apiclient.VerifyMirror(ctx, m.service, name, topics, func(*oncelogv1.VerifyMirrorResponse) {})
	v := oncelog.MirrorVerification{Records: res.GetRecords(), NotYetCopied: res.GetNotYetCopied(), DeletedHere: res.GetDeletedHere(), DifferenceCount: res.GetDifferenceCount()}
	for _, d := range res.GetDifferences() {
		v.Differences = append(v.Differences, oncelog.MirrorDifference{Topic: d.Topic, Partition: d.Partition, Offset: d.Offset, Problem: d.Problem})
	}
	return v, err
}

func (m mirrors) Promote(ctx context.Context, name string, opts oncelog.PromoteOptions) (oncelog.Promoted, error) {
	res, err := apiclient.Call(ctx, m.client.conn, m.service.PromoteMirror, &oncelogv1.PromoteMirrorRequest{Name: name, Topics: opts.Topics, Force: opts.Force})
	return oncelog.Promoted{Topics: res.GetTopics(), Warnings: res.GetWarnings()}, err
}

func (m mirrors) Delete(ctx context.Context, name string) error {
	_, err := change(ctx, m.client, m.service.DeleteMirror, &oncelogv1.DeleteMirrorRequest{Name: name}, fault.NotFound)
	return err
}

func mirrorStatus(m *oncelogv1.Mirror) oncelog.MirrorStatus {
	s := oncelog.MirrorStatus{Name: m.Name, From: m.Brokers, MirrorProgress: mirrorProgress(m.State, m.Cause, m.Progress), NotCopied: notCopied(m.NotCopied)}
	for _, t := range m.Topics {
		s.Topics = append(s.Topics, oncelog.MirroredTopic{Name: t.Name, MirrorProgress: mirrorProgress(t.State, t.Cause, t.Progress)})
	}
	return s
}

func mirrorProgress(state, cause string, m *oncelogv1.MirrorProgress) oncelog.MirrorProgress {
	p := oncelog.MirrorProgress{State: state, Cause: cause, Lag: m.GetLag(), Bytes: m.GetBytes(), TimeLeft: -1}
	if m.GetTimeLeft() != nil {
		p.TimeLeft = m.TimeLeft.AsDuration()
	}
	if m.GetCaughtUp() != nil {
		p.CaughtUp = m.CaughtUp.AsTime()
	}
	return p
}

func notCopied(messages []*oncelogv1.NotCopied) (all []oncelog.NotCopied) {
	for _, m := range messages {
		all = append(all, oncelog.NotCopied{Kind: m.Kind, Name: m.Name, Reason: m.Reason})
	}
	return all
}
