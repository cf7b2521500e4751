/* Where the linker puts a detector or a model. Nothing is moved unless you name a section, without quotes:
 *
 *   -DCANC_CODE_SECTION=.ids_text        every function
 *   -DCANC_STEP_SECTION=.itcm_text       but those that a usual frame runs, with the models that step calls
 *   -DCANC_CONST_SECTION=.ids_rodata     every constant table
 *   -DCANC_WEIGHTS_SECTION=.ids_weights  but those of models
 *   -DCANC_STATE_SECTION=.dtcm_bss       what you declare with CANC_IN_STATE
 *
 * For another syntax, define the CANC_IN_ macros yourself: each goes before a definition. Either kind may stand in a
 * header of yours, named by -DCANC_CONFIG='"my_config.h"'. */
#ifndef CANC_SECTIONS_H
#define CANC_SECTIONS_H

#ifdef CANC_CONFIG
#include CANC_CONFIG
#endif

#define CANC_QUOTED(name) #name
#define CANC_IN_SECTION(name) __attribute__((section(CANC_QUOTED(name))))

#ifndef CANC_IN_CODE
#ifdef CANC_CODE_SECTION
#define CANC_IN_CODE CANC_IN_SECTION(CANC_CODE_SECTION)
#else
#define CANC_IN_CODE
#endif
#endif

#ifndef CANC_IN_STEP
#ifdef CANC_STEP_SECTION
#define CANC_IN_STEP CANC_IN_SECTION(CANC_STEP_SECTION)
#else
#define CANC_IN_STEP CANC_IN_CODE
#endif
#endif

#ifndef CANC_IN_CONST
#ifdef CANC_CONST_SECTION
#define CANC_IN_CONST CANC_IN_SECTION(CANC_CONST_SECTION)
#else
#define CANC_IN_CONST
#endif
#endif

#ifndef CANC_IN_WEIGHTS
#ifdef CANC_WEIGHTS_SECTION
#define CANC_IN_WEIGHTS CANC_IN_SECTION(CANC_WEIGHTS_SECTION)
#else
#define CANC_IN_WEIGHTS CANC_IN_CONST
#endif
#endif

#ifndef CANC_IN_STATE
#ifdef CANC_STATE_SECTION
#define CANC_IN_STATE CANC_IN_SECTION(CANC_STATE_SECTION)
#else
#define CANC_IN_STATE
#endif
#endif

#endif
