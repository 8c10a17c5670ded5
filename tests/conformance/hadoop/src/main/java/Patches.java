import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import javassist.*;
import javassist.expr.ExprEditor;
import javassist.expr.MethodCall;

/**
 * Writes copies of some of Hadoop's classes, with a switch around each behaviour that Sparkyard
 * does not copy, into the folder that its argument names. While a switch is on, Hadoop's own code
 * runs. In the snippets, $1 is the first argument, and $proceed the call that is replaced.
 */
public final class Patches {
  private static final String RM = "org.apache.hadoop.yarn.server.resourcemanager.";
  private static final String CAPACITY = RM + "scheduler.capacity.";
  private static final String LEAF = CAPACITY + "AbstractLeafQueue";
  private static final String PARENT = CAPACITY + "AbstractParentQueue";
  private static final String QUEUE = CAPACITY + "AbstractCSQueue";
  private static final String USERS = CAPACITY + "UsersManager";
  private static final String ALLOCATOR = CAPACITY + "allocator.RegularContainerAllocator";
  private static final String ORDER = CAPACITY + "policy.PriorityUtilizationQueueOrderingPolicy$PriorityQueueComparator";
  private static final String FAIR = RM + "scheduler.fair.";
  private static final String PREEMPTION = RM + "monitor.capacity.";

  private static final ClassPool pool = ClassPool.getDefault();
  private static final Set<CtClass> changed = new LinkedHashSet<>();

  public static void main(String[] arguments) throws Exception {
    pool.importPackage("org.apache.hadoop.yarn.util.resource");
    pool.importPackage(CAPACITY + "allocator");
    pool.importPackage(RM + "scheduler.capacity");
    pool.importPackage(RM + "scheduler.fair");
    limits();
    rounding();
    nodes();
    preemption();
    fair();
    for (CtClass type : changed) {
      type.writeFile(arguments[0]);
    }
  }

  private static void limits() throws Exception {
    before("DriverLimitOnEvents", LEAF, "activateApplications", 0, "if (!CapacityModels.isRefreshing) return;");
    replace("DriverLimitOfUser", LEAF, "activateApplications", "Map.get", "null");
    replace("DriverLimitOfUser", LEAF, "getUserAMResourceLimitPerPartition", "getNumActiveUsers",
        "CapacityModels.users(this, nodePartition)");
    replace("HeldAppsOfUser", LEAF, "validateSubmitApplication", "getTotalApplications",
        "$proceed() + CapacityModels.heldApps(this, userName)");
    before("NeverFits", ALLOCATOR, "assignContainers", 5,
        "if (CapacityModels.neverFits(application)) return CSAssignment.SKIP_ASSIGNMENT;");

    replace("UserLimitInPartition", LEAF, "canAssignToUser", "getUsed", "$0.getUsed(nodePartition)");

    String each = "Resources.componentwiseMin($3, $4)";
    replace("WholeVectorLimit", PARENT, "getResourceLimitsOfChild", "Resources.min", each);
    replace("WholeVectorLimit", QUEUE, "getCurrentLimitResource", "Resources.min", each);
    replace("WholeVectorLimit", LEAF, "updateCurrentResourceLimits", "Resources.min", each);
    replace("WholeVectorLimit", PARENT, "assignContainersToChildQueues", "Resources.max", "Resources.componentwiseMax($3, $4)");
    replace("WholeVectorLimit", QUEUE, "canAssignToThisQueue", "greaterThanOrEqual", "false");

    before("SharesOfWholeCluster", "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator", "compare", 4,
        "$1 = CapacityModels.partitionFor($1);");
    replace("SharesOfWholeCluster", LEAF, "getUserAMResourceLimitPerPartition", "Resources.min",
        "$proceed($1, CapacityModels.sizeOf(nodePartition), $3, $4)");
    before("OrderOfEqualQueues", ORDER, "compare", 6, "if ($3 == $4 && ($5 == $6 || !this$0.getConfigName().startsWith(\"priority\")))"
        + " return CapacityModels.orderOfEquals($1.getQueue(), $2.getQueue(), partition);");
  }

  private static void rounding() throws Exception {
    String quotas = RM + "scheduler.QueueResourceQuotas";
    after("RoundedGuarantee", quotas, "getEffectiveMinResource", 1, "CapacityModels.unround(this, $1, 0, $_);");
    after("RoundedGuarantee", quotas, "getEffectiveMaxResource", 1, "CapacityModels.unround(this, $1, 1, $_);");
    String division = CAPACITY + "ResourceCalculationDriver";
    after("RemainderToWeights", CAPACITY + "PercentageQueueCapacityCalculator", "calculateMinimumResource", 3,
        "CapacityModels.unrounded = $_;");
    after("RemainderToWeights", division, "setChildResources", 2,
        "if ($1.getCapacityType().name().equals(\"PERCENTAGE\")) $_ = Math.min(CapacityModels.unrounded, $_ + 1.0);");
    String up = "CapacityModels.multiply($2, $3, $4, true)";
    replace("RoundedLimit", LEAF, "calculateAndGetAMResourceLimitPerPartition", "multiplyAndNormalizeUp", up);
    replace("RoundedLimit", LEAF, "getUserAMResourceLimitPerPartition", "multiplyAndNormalizeUp", up);
    replace("RoundedLimit", USERS, "computeUserLimit", "multiplyAndNormalizeUp", up);
    before("RoundedLimit", ORDER, "compare", 6, "if (CapacityModels.isSame($3, $4)) $4 = $3;");
  }

  private static void nodes() throws Exception {
    replace("ChoiceOfNode", ALLOCATOR, "allocate", "getPreferredNodeIterator",
        "java.util.Collections.singleton(NodeChoice.choose(application)).iterator()");
    before("ChoiceOfNode", ALLOCATOR, "tryAllocateOnNode", 6,
        "if (NodeChoice.passOver(application, $2)) return ContainerAllocation.APP_SKIPPED;");
    before("ChoiceOfNode", ALLOCATOR, "assignContainers", 5,
        "if (NodeChoice.isPassedOver(application)) return CSAssignment.SKIP_ASSIGNMENT;");
  }

  private static void preemption() throws Exception {
    String queue = PREEMPTION + "TempQueuePerPartition";
    for (String method : List.of("offer", "filterByMaxDeductAssigned", "assignPreemption")) {
      replace("WholeVectorPreemption", queue, method, "Resources.min", "Resources.componentwiseMin($3, $4)");
    }
    for (String method : List.of("filterByMaxDeductAssigned", "assignPreemption")) {
      replace("WholeVectorPreemption", queue, method, "Resources.max", "Resources.componentwiseMax($3, $4)");
    }
    String isMoreInAny = "!Resources.fitsIn($3, $4)";
    replace("WholeVectorPreemption", queue, "assignPreemption", "greaterThan", isMoreInAny);
    replace("WholeVectorPreemption", PREEMPTION + "PreemptableResourceCalculator",
        "calculateResToObtainByPartitionForLeafQueues", "greaterThan", isMoreInAny);
    String ideal = PREEMPTION + "AbstractPreemptableResourceCalculator";
    replace("WholeVectorPreemption", ideal, "computeFixpointAllocation", "greaterThan", isMoreInAny);
    replace("WholeVectorPreemption", ideal, "computeFixpointAllocation", "lessThan", "!Resources.fitsIn($4, $3)");

    before("ParentWithoutChildren", PREEMPTION + "ProportionalCapacityPreemptionPolicy", "getLeafQueueNames", 1,
        "if ($1.leafQueue == null && $1.getChildren().isEmpty()) return java.util.Collections.emptySet();");
    replace("SpareRoomGivenTwice", ideal, "computeFixpointAllocation", "componentwiseMax",
        "Resources.subtractFrom($1, Resources.componentwiseMin($1, $2))");
    before("FreedRoomNotKept", LEAF, "assignContainers", 4,
        "if (CapacityModels.yieldsToStarved(this)) return CSAssignment.NULL_ASSIGNMENT;");
    before("DeadZone", PREEMPTION + "ProportionalCapacityPreemptionPolicy", "getMaxIgnoreOverCapacity", 0, "return 0.0;");
    replace("DemandWithinUserLimit", LEAF, "getTotalPendingResourcesConsideringUserLimit", "getResourceLimitForActiveUsers",
        "CapacityModels.limitToGrowTo(this, $1, $3, $proceed($$))");
    after("GuaranteeOfParent", LEAF, "getTotalPendingResourcesConsideringUserLimit", 3,
        "$_ = CapacityModels.covered(this, $2, $_);");
  }

  private static void fair() throws Exception {
    String app = FAIR + "FSAppAttempt";
    String leaf = FAIR + "FSLeafQueue";
    before("SmallerOnesPass", app, "hasContainerForNode", 2, "if ($2.getReservedContainer() == null) return FairModels.fitsInTurn(this);");
    before("ChoiceOfNode", app, "assignContainer", 2,
        "if (NodeChoice.isPassedOver(this)) return Resources.none(); $1 = (FSSchedulerNode) NodeChoice.choose(this);");
    before("ChoiceOfNode", app, "assignContainer", 5, "if (NodeChoice.passOver(this, $1)) return Resources.none();");

    before("DriverChargedLate", app, "isOverAMShareLimit", 0, "return !FairModels.isActive(this);");
    before("NoFirstDriver", leaf, "canRunAppAM", 1, "if (FairModels.hasNoDriver(this)) return true;");
    before("DriverShareOfOne", leaf, "canRunAppAM", 1, "if (maxAMShare == 1.0f) return true;");
    before("RoundedFairShare", leaf, "computeMaxAMResource", 0, "return FairModels.driverLimit(this, maxAMShare);");

    replace("DrfInLeaf", leaf, "fetchAppsWithDemand", "getComparator", "FairModels.byMemory(this)");
    replace("MinimumWithinDemand", FAIR + "policies.FairSharePolicy$FairShareComparator", "compareMinShareUsage", "Math.min", "$1");
    replace("RoundedOrder", FAIR + "policies.DominantResourceFairnessPolicy$DominantResourceFairnessComparator2", "compare",
        "Math.signum", "Math.abs($1) < 1e-12 ? 0.0 : $proceed($1)");

    before("ClaimsOfJobs", leaf, "updateStarvedApps", 0, "FSAppAttempt app = FairModels.claimant(this, fetchAppsWithDemand(true));"
        + "if (app != null) { app.setMinshareStarvation(NodeChoice.nextAsk(app)); context.getStarvedApps().addStarvedApp(app); } return;");
    replace("VictimKeepsItsShare", app, "canContainerBePreempted", "isUsageBelowShare", "!FairModels.isAboveItsShare(getQueue())");
    before("VictimsOutsideMaximum", app, "canContainerBePreempted", 2, "if (!FairModels.makesRoom(getQueue())) return false;");
    replace("VictimsOutsideMaximum", FAIR + "FSPreemptionThread", "identifyContainersToPreemptOnNode", "getUnallocatedResource",
        "FairModels.fullQueue() == null ? $proceed() : Resources.none()");
    before("UtilizationThreshold", FAIR + "FairScheduler", "shouldAttemptPreemption", 0, "return context.isPreemptionEnabled();");
  }

  private static void before(String name, String type, String method, int parameters, String code) throws Exception {
    method(type, method, parameters).insertBefore(guarded(name, code));
  }

  private static void after(String name, String type, String method, int parameters, String code) throws Exception {
    method(type, method, parameters).insertAfter(guarded(name, code));
  }

  /** Replaces the result of each call to `called` in the methods of this name. */
  private static void replace(String name, String type, String method, String called, String result) throws Exception {
    int[] found = {0};
    changed.add(pool.get(type));
    for (CtMethod each : pool.get(type).getDeclaredMethods(method)) {
      each.instrument(new ExprEditor() {
        @Override
        public void edit(MethodCall call) throws CannotCompileException {
          if ((call.getClassName() + "." + call.getMethodName()).endsWith("." + called)) {
            call.replace("{" + guarded(name, "$_ = " + result + ";") + " else { $_ = $proceed($$); } }");
            found[0]++;
          }
        }
      });
    }
    if (found[0] == 0) {
      throw new NotFoundException("a call of " + called + " in " + type + "." + method);
    }
  }

  private static String guarded(String name, String code) {
    return "if (Switches.isOff(\"" + name + "\")) { " + code + " }";
  }

  private static CtMethod method(String type, String name, int parameters) throws NotFoundException {
    changed.add(pool.get(type));
    for (CtMethod method : pool.get(type).getDeclaredMethods(name)) {
      if (method.getParameterTypes().length == parameters) {
        return method;
      }
    }
    throw new NotFoundException(type + "." + name);
  }
}
