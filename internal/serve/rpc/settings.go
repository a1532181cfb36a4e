package rpc

import (
	"context"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/protoconv"
)

type settingsService struct{ b *broker.Broker }

func settingChanges(set map[string]string, unset []string) []meta.Change {
	changes := meta.Changes(set)
	for _, name := range unset {
		changes = append(changes, meta.Change{Name: name, Op: meta.Unset})
	}
	return changes
}

func defaultsAlteration(req *oncelogv1.AlterDefaultsRequest) broker.Alteration {
	return broker.Alteration{Changes: settingChanges(req.GetSet(), req.GetUnset()), ToBuiltIn: true}
}

func (s settingsService) GetDefaults(ctx context.Context, _ *oncelogv1.GetDefaultsRequest) (*oncelogv1.GetDefaultsResponse, error) {
	defaults, err := s.b.Defaults(ctx)
	return &oncelogv1.GetDefaultsResponse{Defaults: defaults}, err
}

func (s settingsService) AlterDefaults(ctx context.Context, req *oncelogv1.AlterDefaultsRequest) (*oncelogv1.AlterDefaultsResponse, error) {
	return new(oncelogv1.AlterDefaultsResponse), s.b.AlterDefaults(ctx, defaultsAlteration(req))
}

func (s settingsService) PreviewChange(ctx context.Context, req *oncelogv1.PreviewChangeRequest) (*oncelogv1.PreviewChangeResponse, error) {
	losses, err := s.losses(ctx, req)
	for i, loss := range losses {
		losses[i] = protoconv.Text(loss)
	}
	return &oncelogv1.PreviewChangeResponse{Losses: losses}, err
}

func (s settingsService) losses(ctx context.Context, req *oncelogv1.PreviewChangeRequest) ([]string, error) {
	switch topic, set := req.GetTopic(), req.GetIdSet().GetSet(); {
	case topic != nil:
		if _, err := findTopic(ctx, s.b, topic.Name, topic.TopicId); err != nil {
			return nil, err
		}
		return s.b.PreviewTopic(ctx, topic.Name, broker.Alteration{Changes: settingChanges(topic.Set, topic.Unset)})
	case set != nil:
		return s.b.PreviewIDSet(ctx, set.Name, idSetOptions(set))
	case req.GetDefaults() != nil:
		return s.b.PreviewDefaults(ctx, defaultsAlteration(req.GetDefaults()))
	}
	return nil, fault.New(fault.InvalidRequest, "there is nothing to preview: give a change of a topic, an ID set or the defaults")
}
