package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// UpdateFeatures v0-2. Feature levels follow the version of the rules, so it accepts the
// levels in force and refuses all others. One refusal fails the whole request.

func updateFeatures(c *call, req *kmsg.UpdateFeaturesRequest, resp *kmsg.UpdateFeaturesResponse) {
	err := c.broker.Authorize(c.ctx, acl.Alter, acl.Cluster)
	if err == nil {
		_, err = c.broker.FreshView(c.ctx) // It also brings the news of the rules.
	}
	for _, update := range req.FeatureUpdates {
		if err == nil {
			err = checkFeatureUpdate(req.Version, update, c.broker.Rules())
		}
		resp.Results = append(resp.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage, resp.Results = adminCode(err), errorMessage(err), nil
	}
}

func checkFeatureUpdate(version int16, update kmsg.UpdateFeaturesRequestFeatureUpdate, rules uint16) error {
	const upgrade, unsafeDowngrade = 1, 3
	var f feature // One that is unknown is at level 0.
	if i := slices.IndexFunc(features, func(f feature) bool { return f.name == update.Feature }); i >= 0 {
		f = features[i]
	}
	want, have := update.MaxVersionLevel, f.levelUnder(rules)
	refuse := func(reason string) error {
		return fault.New(fault.InvalidFeatureLevel, "%.100q cannot go from level %d to %d: %s", update.Feature, have, want, reason)
	}
	switch {
	case version >= 1 && (update.UpgradeType < upgrade || update.UpgradeType > unsafeDowngrade):
		return refuse("the request names neither an upgrade nor a downgrade")
	case want == have:
		return nil
	case f.name == "":
		return refuse("oncelog has no such feature")
	case want < 0 || want > f.level:
		return refuse("oncelog has no such level")
	}
	return refuse("levels rise by themselves once every node has been upgraded, and never fall")
}
